"""An episode: the run of flagged records that one event causes on one source.

`episodes.py` opens and closes them, and an incident groups those that have one cause.
"""

from bisect import bisect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from cps_edge.alerts.alert import SEVERITIES, Finding, Findings, Trend
from cps_edge.alerts.flag import Clue
from cps_edge.detect.verdict import Pattern, Reason, Verdict
from cps_edge.input.clock import format_time
from cps_edge.model.manifest import UNKNOWN, Class

Votes = dict[tuple[str, Pattern], float]

UNKNOWN_CLASS = Class(UNKNOWN, "attack")
LOW, MEDIUM, HIGH, CRITICAL = range(len(SEVERITIES))
_SCORES = (2.0, 5.0, 25.0)
"""The scores from which an incident is medium, high and critical."""
_MUCH_WORSE = 3.0
_ECHO_RECORDS = 16
"""For this many records after an event, predictions still use its values and so may fail."""
_FADING = 0.98
"""The score that alerts last reported decays by this factor a record, so that an early peak does not hide a
later worsening."""


def severity_of(score: float) -> int:
    return bisect(_SCORES, score)


@dataclass(slots=True, eq=False)
class Episode:
    source: str
    found: Class
    started: float
    seed: str = ""
    """Text that no other episode has. The incident's id is its hash."""
    pace: float = 0.0
    commanded: bool = False
    """It comes from judging a command or its response, and not from a source's records."""
    open: bool = True
    after_the_end: bool = False
    fields: dict[str, None] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    """The source's fields that its failed checks predict from."""
    witnesses: dict[str, None] = field(default_factory=dict)
    records: int = 0
    confidence: float = 0.0
    severity: int = LOW
    votes: Votes = field(default_factory=dict)
    """For each blamed source and pattern, the seconds of flagged records that suggested it."""
    witnessed: bool = True
    """So far only links have failed, and none of the source's own checks."""
    findings: Findings | None = None
    reasons: tuple[Reason, ...] = ()
    """The reasons of its worst record."""
    verdict: Verdict | None = None
    trend: Trend | None = None
    shift: str | None = None
    flagged: float = 0.0
    recovered: float | None = None
    jumps: dict[str, float] = field(default_factory=dict)
    """The fields that have jumped and not jumped back, and by how much."""
    _leaps: int = 0
    _returned: bool = False
    _plain_at: int = 0
    """The value of `records` when a check on a level last failed, or a jump was undone."""
    _sides: dict[str, int] = field(default_factory=dict)
    _told: dict[str, float] = field(default_factory=dict)
    """Each field's score as the alerts so far have reported it."""

    def vote(self, source: str, pattern: Pattern, seconds: float = 1.0) -> None:
        self.votes[source, pattern] = self.votes.get((source, pattern), 0.0) + seconds

    def follow(self, name: str, clue: Clue, inputs: Collection[str]) -> bool:
        """Whether a field is still abnormal, and not on its way back. Its check predicts it from `inputs`."""
        side = self._sides.setdefault(name, clue.side)
        if clue.leap and not self._returned:
            self._leaps += clue.leap
        if clue.stepped and clue.side != side:
            self._plain_at, self._returned = self._plain_at or self.records, True
            self.jumps.pop(name, None)
            return False
        echoes = clue.lingers or (
            name != next(iter(self.fields)) and not self.fields.keys().isdisjoint(inputs)
        )
        if not echoes and clue.present:  # A check on its level fails, and will also show the end.
            self._plain_at = self.records
            self.jumps.pop(name, None)
        elif echoes and self._plain_at and self.records - self._plain_at <= _ECHO_RECORDS:
            return False
        elif clue.jump and not self._plain_at:
            self.jumps[name] = clue.jump
        return clue.present

    @property
    def is_echo(self) -> bool:
        """Whether it is only the after-effect of an event that was over when it began."""
        return self.after_the_end and self.records <= _ECHO_RECORDS

    @property
    def leapt(self) -> bool:
        """Whether a reading changed level within one record. A real process takes several, so that suggests a
        false reading."""
        return abs(self._leaps) == 1

    def find(self, time: float, score: float, reasons: tuple[Reason, ...]) -> None:
        self.recovered = None
        if not reasons:
            return
        finding = Finding(format_time(time), self.source, round(min(score, 1e9), 2), reasons[0])
        known = self.findings = self.findings or Findings(finding, finding, finding)
        if finding.score >= known.worst.score:
            known.worst, self.reasons = finding, reasons
        known.latest = finding

    def is_much_worse(self, scores: Mapping[str, float]) -> bool:
        told = self._told
        worse = any(
            score >= _MUCH_WORSE * told.get(each, max(told.values(), default=1.0))
            for each, score in scores.items()
        )
        for each, score in scores.items():
            earlier = told.get(each, score)
            told[each] = max(score, earlier) if worse else min(earlier, max(score, _FADING * earlier))
        return worse
