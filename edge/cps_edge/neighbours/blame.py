"""Who is behind a link's failure: the source that it checks, or one of its witnesses.

A false reading moves the error of every link that uses it, each by a known factor. So each suspect predicts a
pattern of errors around it, and the one whose pattern fits best is blamed. That is the generalised likelihood
ratio test by which gross errors are found in reconciling plant data.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.batch import Array
from cps_edge.detect.detector import Detector
from cps_edge.detect.judgement import Judgement
from cps_edge.model.links import Link
from cps_edge.neighbours.neighbourhood import Neighbourhood
from cps_edge.neighbours.witnesses import Party

_CHECKED, _SUSPECTED = 1.02, 1.3
"""Where suspects fit about equally, every link should blame the same one. So the source that was checked is
preferred by the first factor, and one that is blamed already by the second."""
_SUSPECTED_RECORDS = 100
_EXPLAINED = 0.4
"""A witness is blamed only if its being false accounts for this share of the link's error."""
_PLAINLY_FALSE = 3.0
"""A witness with this score by its own checks is blamed for every failed link that uses it."""
_LINGERING = 0.25
"""If a record's own score is under this, only its averages fail, and the earlier blame stands."""
_OF_LEVELS = {"last": 1.0, "before": 1.0, "mean": 1.0, "step": 0.0, "past_step": 0.0}
_OF_STEPS = {view: 1 - factor for view, factor in _OF_LEVELS.items()}


class _Standing(NamedTuple):
    """A source's latest record, as far as it bears on blame."""

    signed: Floats | None
    """By span and link check, the score, negative below the centre."""
    reach: Array
    own: dict[str, float]
    """The fields that fail checks of their own, with the highest score since they began to."""
    at_fault: bool
    behind: dict[int, str]
    """Who was blamed for each failed link."""


class _Effect(NamedTuple):
    """How a false field moves the error of a link that uses it."""

    party: str
    link: Link
    column: int
    """The link's place among its party's link checks, counted from the end."""
    of_level: float
    of_step: float


class Blame:
    def __init__(self, neighbourhood: Neighbourhood) -> None:
        self._around = neighbourhood
        self._standings: dict[str, _Standing] = {}
        self._suspects: dict[str, int] = {}
        """For each suspected source, how many more of its records the suspicion lasts."""
        self._effects = lru_cache(maxsize=1024)(self._find_effects)

    def weigh(self, party: Party, detector: Detector, judgement: Judgement) -> dict[int, str]:
        """By check, the other sources that are behind its failed links."""
        first, kind = detector.graph_checks, detector.kind
        own, last = dict[str, float](), self._standings.get(party.name)
        if self._suspects.get(party.name):
            self._suspects[party.name] -= 1
        for check, score in zip(kind.checks[:first], judgement.scoring.scores if judgement.scoring else ()):  # noqa: B905
            if score > 1:
                name = kind.watched[check.fields[0]].name
                own[name] = max(score, own.get(name, 0.0), last.own.get(name, 0.0) if last else 0.0)
        reach = detector.baselines.reach[judgement.baseline, 0, :, first:]
        earlier = last.behind if last else {}
        standing = self._standings[party.name] = _Standing(judgement.link_scores, reach, own, bool(own), {})
        if judgement.score <= 1 or judgement.link_scores is None:
            return {}
        failing = abs(judgement.link_scores) > 1
        behind = {
            link.check: self._behind(party, link, span, earlier.get(link.check))
            for link in party.outline.links
            if failing[span := int(failing[:, link.check - first].argmax()), link.check - first]
        }
        for source in behind.values():
            self.suspect(source)
        at_fault = standing.at_fault or party.name in behind.values()
        self._standings[party.name] = standing._replace(at_fault=at_fault, behind=behind)
        return {check: source for check, source in behind.items() if source != party.name}

    def suspect(self, source: str) -> None:
        self._suspects[source] = _SUSPECTED_RECORDS

    def is_at_fault(self, source: str) -> bool:
        """Whether a source's latest record was flagged, and no other source was blamed for that."""
        return source in self._standings and self._standings[source].at_fault

    def _behind(self, party: Party, link: Link, span: int, earlier: str | None) -> str:
        signed = self._standings[party.name].signed
        assert signed is not None
        if earlier and span and abs(signed.item(0, link.check - len(party.kind.checks))) < _LINGERING:
            return earlier
        fits: dict[str, float] = defaultdict(float)
        for source, field in dict.fromkeys(place[:2] for place in link.involved(party.outline.witnesses)):
            fit, explained = self._fit(source, field, span, link)
            standing = self._standings.get(source)
            if source != party.name and standing and standing.own.get(field, 0.0) > _PLAINLY_FALSE:
                return source
            if source == party.name or explained >= _EXPLAINED:
                factor = _SUSPECTED if self._suspects.get(source) else 1
                fits[source] = max(fits[source], fit * factor * (_CHECKED if source == party.name else 1))
        return max(fits, key=fits.__getitem__)

    def _fit(self, source: str, field: str, span: int, failed: Link) -> tuple[float, float]:
        """How much of the squared scores around a field its being false would explain, and of one link's."""
        scores, factors, position = list[float](), [], 0
        for name, link, column, of_level, of_step in self._effects(source, field):
            standing = self._standings.get(name)
            if standing is None or standing.signed is None:
                continue
            if (score := standing.signed.item(span, column)) == score:
                position = len(scores) if link is failed else position
                scores.append(score)
                reach = standing.reach.item(span, column)
                factors.append((of_level / reach, of_step / reach))
        # One pattern is that of an offset, and the other that of moving at the wrong rate.
        patterns = np.array(factors).T
        sizes = patterns @ scores / np.maximum((patterns**2).sum(axis=1), 1e-300)
        expected = sizes[:, None] * patterns
        standing = self._standings.get(source)
        # A field that is odd by its own past as well is twice as likely.
        odds = 2 if standing and field in standing.own else 1
        return odds * float((expected**2).sum()), float(expected[:, position].sum()) / scores[position]

    def _find_effects(self, source: str, field: str) -> list[_Effect]:
        around, effects = self._around, []
        for party in (*filter(None, [around.parties.get(source)]), *around.users.get(source, ())):
            for link in party.outline.links:
                inputs = link.involved(party.outline.witnesses)
                if own := [(view, by) for name, used, view, by in inputs if (name, used) == (source, field)]:
                    sums = (sum(by * of[view] for view, by in own) for of in (_OF_LEVELS, _OF_STEPS))
                    effects.append(_Effect(party.name, link, link.check - len(party.kind.checks), *sums))
        return effects
