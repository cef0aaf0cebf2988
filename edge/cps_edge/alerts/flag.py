"""A flagged record, and what each of its failed fields suggests."""

from collections.abc import Mapping
from itertools import islice
from math import isfinite
from typing import NamedTuple

from msgspec import Struct

from cps_edge.detect.judgement import Judgement
from cps_edge.detect.reasons import OF_LEVELS, OF_STEPS
from cps_edge.detect.scores import Scoring
from cps_edge.detect.verdict import Pattern, Verdict
from cps_edge.model.links import LEVEL_CHECK, LINK_CHECKS, STEP_CHECK
from cps_edge.model.manifest import SPANS

TECHNIQUES: dict[Pattern, str] = {
    "false-reading": "T1692.002",
    "frozen": "T1692.002",
    "replay": "T1692.002",
    "setting-change": "T0836",
    "unexpected-command": "T1692.001",
    "flood": "T0814",
}
"""In ATT&CK for ICS."""
_SIGNATURES: dict[str, Pattern] = {
    "flood": "flood",
    "replay": "replay",
    "repeat": "replay",
    "frozen": "frozen",
}
"""The checks whose failure names the event by itself."""
_SET_BY_PEOPLE = ("setting", "command")
_MOST_CLUES = 8
_MANY_FIELDS = 3
"""If so many fail and none accounts for the others, no one instrument is behind it."""
_BORNE_OUT = {"range", "limit", "schedule", "timer", "overdue", "duration", "threshold"}
"""The checks that a true reading also fails when the plant itself is in an unusual state."""
_AGREEING, _NEARLY = 0.5, 0.8
"""A prediction with a score under the first number confirms a reading. The second applies if the reading has
moved far from its course."""


class Clue(NamedTuple):
    pattern: Pattern
    culprit: str | None
    """The other source that is blamed for the failure, if one is."""
    witnessed: bool
    """Only links have failed, and none of the source's own checks."""
    inputs: tuple[int, ...]
    """The source's own fields that the failed check predicts it from."""
    side: int
    present: bool
    """This record's own error is large, and not only the average over earlier ones."""
    jump: float
    """The size of a step that no check on the field's level could see, or 0."""
    stepped: bool
    lingers: bool
    """Its check is on steps or noise, so it also fails as the field comes back."""
    leap: int
    """1 or -1 if the field has just moved up or down faster than it can, and otherwise 0."""


class Flag(Struct, gc=False):
    time: float
    label: str
    confidence: float
    fields: tuple[int, ...]
    failed: Mapping[int, float] = {}
    """The score of each field that fails a check. For `unknown`, these are its `fields`."""
    verdict: Verdict | None = None
    knock_on: tuple[int, ...] = ()
    """The failed fields that the first of them accounts for. They open no incident and join none."""
    clues: Mapping[int, Clue] = {}

    @classmethod
    def of(cls, time: float, judgement: Judgement, verdict: Verdict, culprits: Mapping[int, str]) -> "Flag":
        """`culprits` has, by check, the other sources that are behind failed links."""
        scores = {field: each.score for field, each in judgement.failed.items()}
        knock_on = tuple(field for field, each in judgement.failed.items() if each.knock_on)
        own = islice((each for each in scores if each not in knock_on), _MOST_CLUES)
        scoring = judgement.scoring
        clues = {each: _clue(judgement, scoring, each, culprits) for each in own} if scoring else {}
        return cls(
            time, verdict.label, verdict.confidence, judgement.fields, scores, verdict, knock_on, clues
        )

    def pattern(self, technique: str | None) -> Pattern:
        """The pattern that this record alone suggests. A trained class goes by its ATT&CK technique."""
        named = next((name for name, own in TECHNIQUES.items() if own == technique), None)
        found = [each.pattern for each in self.clues.values()]
        if named and not (found and TECHNIQUES.get(found[0]) == technique):
            return named
        if len(found) >= _MANY_FIELDS and found[0] in ("false-reading", "unclear"):
            return "process-change"
        return found[0] if found else "unclear"


def _clue(judgement: Judgement, scoring: Scoring, field: int, culprits: Mapping[int, str]) -> Clue:
    baselines, index = scoring.baselines, judgement.failed[field].check
    checks, span = baselines.checks, scoring.shortest_failure(index)
    using = [(at, checks[at], scoring.scores[at]) for at in baselines.checks_using(field)]
    failed = [(at, check) for at, check, score in using if score > 1 and check.fields[0] == field]
    (low, high), error = scoring.limits(index, span), scoring.average(index, 0)
    centre = baselines.centres.item(scoring.baseline, index)
    side, limit = (1, high) if scoring.average(index, span) > high else (-1, low)
    stepped = checks[index].kind in OF_STEPS
    jump = error - centre if stepped and not span and checks[index].fields[0] == field else 0.0
    levels = (at for at, check, _ in using if check.kind in OF_LEVELS and check.fields[0] == field)
    if jump and any(abs(jump) > 2 * baselines.reach[scoring.baseline, 0, :, at].min() for at in levels):
        jump = 0.0
    averages = scoring.scored.averages[scoring.at, :, index].tolist() if stepped else ()
    strayed = max((abs(each) * records for each, records in zip(averages, SPANS, strict=False)), default=0.0)
    spans, steps = scoring.scored.by_span[scoring.at], (at for at, check in failed if check.kind in OF_STEPS)
    leaps = [scoring.scored.averages.item(scoring.at, 0, at) for at in steps if spans.item(0, at) > 1]
    witnessed = bool(failed) and all(check.kind in LINK_CHECKS for _, check in failed)
    return Clue(
        _pattern(scoring, field, {check.kind for _, check in failed} or {checks[index].kind}, strayed),
        culprits.get(index) if witnessed else None,
        witnessed,
        checks[index].fields[1:],
        side,
        not span or side * (error - centre) >= side * (limit - centre) / 2,
        jump,
        stepped,
        stepped or checks[index].kind == "noise",
        1 if any(each > 0 for each in leaps) else -len(leaps[:1]),
    )


def _pattern(scoring: Scoring, field: int, kinds: set[str], strayed: float) -> Pattern:
    if signature := next((name for kind, name in _SIGNATURES.items() if kind in kinds), None):
        return signature
    baselines = scoring.baselines
    described = baselines.fields(scoring.baseline)[field]
    if described.role in _SET_BY_PEOPLE or ("values" in kinds and described.vocabulary is None):
        return "setting-change"
    # Do the fields that it usually goes with confirm the reading?
    relations = [
        at
        for at in baselines.checks_using(field)
        if baselines.checks[at].kind in ("relation", LEVEL_CHECK)
        and isfinite(scoring.average(at, 0) + baselines.reach.item(scoring.baseline, 0, 0, at))
    ]
    scores = (score for at in relations for score in scoring.scored.by_span[scoring.at, :, at].tolist())
    worst = max([0.0, *scores])  # NaN is never the larger.
    # A reading that has left its course is true if a check on its level would have seen a lie that large.
    own = [at for at in relations if baselines.checks[at].fields[0] == field]
    would_show = any(strayed > baselines.reach.item(scoring.baseline, 0, 1, at) for at in own)
    if relations and ((worst < _AGREEING and kinds <= _BORNE_OUT) or (would_show and worst < _NEARLY)):
        return "process-change"
    return "false-reading" if worst > _AGREEING or kinds & {STEP_CHECK, "rate"} else "unclear"
