"""Learning one source's links: which witnesses predict each of its fields, and within what limits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.ndimage import median_filter

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.precision import rounding_step, significant
from cps_edge.input.clock import DAY
from cps_edge.model.links import CALENDAR, LEVEL_CHECK, STEP_CHECK, VIEWS, Link, View, Witness
from cps_edge.model.manifest import SPANS, Limits
from cps_edge.neighbours.witnesses import FEWEST_PEERS
from cps_train.neighbours.candidates import Place
from cps_train.neighbours.regression import FEWEST_ROWS, Fit, choose_columns, fit_linear, fit_median
from cps_train.neighbours.rhythm import error_by_chance, squared_error
from cps_train.neighbours.series import Series, as_witness, calendar, views
from cps_train.recipes.auto.limits import BLOCKS, OUTLYING, Chart, Residuals, Risk, block_peaks, learn_limits

_FEWEST_VALUES = 8
"""A field with fewer is a state. It may bear witness, but no line predicts it."""
_MOST_LEFT = 0.7
"""The share of the squared error that witnesses may leave, of what its own past and the clock would."""
_FEWEST_PEERS, _MOST_PEERS = FEWEST_PEERS + 1, 8
_MOST_GROWTH = 10.0
_SLOWER = 4
"""A steady link follows so much more slowly than other checks, since witnesses share the seasons."""
_ROOM = 1.25
"""And it stretches less, or one liar would widen all its neighbours' limits."""
_LASTING = 5
"""An error that lasts for most of so many records is an outage or a fault, if it stands out."""


class Input(NamedTuple):
    """A view of a field, or with no place, a position in the calendar."""

    place: Place | None
    view: int


class Form(NamedTuple):
    check: str
    target: View
    witnessed: tuple[View, ...]
    own: tuple[View, ...] = ()
    span: int = 4
    """It is fitted on averages over so many records, since it has to show small errors that last."""


_LEVELS = Form(LEVEL_CHECK, "last", ("last", "mean", "before")), Form(LEVEL_CHECK, "before", ("before",))
_STEPS = (
    Form(STEP_CHECK, "step", ("step", "mean", "last"), ("before",), 8),
    Form(STEP_CHECK, "past_step", ("past_step", "before"), (), 8),
)
"""The second of each is late by a record, for witnesses that report in the same round."""


class Draft(NamedTuple):
    check: str
    target: Input
    inputs: list[Input]
    fit: Fit
    errors: Floats
    left: float = 0.0

    @property
    def error(self) -> float:
        return float(np.nanquantile(abs(self.errors - np.nanmedian(self.errors)), 0.9))


class Learned(NamedTuple):
    witnesses: tuple[Witness, ...]
    links: list[tuple[int, str, Link, Limits]]
    """Each with its field and its kind of check. The link's own `check` is not set."""


def learn_links(
    name: str,
    site: Mapping[str, Series],
    candidates: Mapping[int, Sequence[Place]],
    zone: str | None,
    risk: float,
) -> Learned:
    """Together its links may raise a false alert once in `risk` records."""
    learner = _Learner(site[name], site, zone)
    with np.errstate(all="ignore"):
        drafts = [each for field, own in candidates.items() for each in learner.drafts(field, own)]
        return learner.finish(drafts, Risk(risk * 2 * len(drafts), 1))


class _Learner:
    def __init__(self, own: Series, site: Mapping[str, Series], zone: str | None) -> None:
        self._own, self._site = own, site
        self._calendar = calendar(own.times, zone)
        self._views: dict[Place, tuple[Witness, Floats]] = {}
        length = min(max(4 * DAY, 2 * SPANS[-1] * own.pace), (own.times[-1] - own.times[0]) / 4)
        self._stretches = ((own.times - own.times[0]) // length).astype(np.intp)

    def drafts(self, field: int, candidates: Sequence[Place]) -> Iterator[Draft]:
        """Two for its level, so that one stands while a witness is away or false, and one for its step."""
        if not candidates or len(np.unique(self._own.known(field)[1])) < _FEWEST_VALUES:
            return
        late = any(self._seen(each)[0].together for each in candidates)
        by_chance = error_by_chance(*self._own.known(field))
        if level := self._best(field, candidates, _LEVELS[: 1 + late], by_chance):
            yield level
            first = next(each.place[0] for each in level.inputs if each.place)
            peers, rest = self._by_peers(field, candidates), [e for e in candidates if e[0] != first]
            if peers and peers.error <= 2 * level.error:
                yield peers
            elif second := self._best(field, rest, _LEVELS[: 1 + late], by_chance):
                yield second
        elif by_chance < math.inf:  # Steps that agree would be no better proof.
            return
        if step := self._best(field, candidates, _STEPS[: 1 + late]):
            yield step

    def finish(self, drafts: Sequence[Draft], risk: Risk) -> Learned:
        used = (each.place for draft in drafts for each in (draft.target, *draft.inputs))
        numbers = {place: number for number, place in enumerate(dict.fromkeys(filter(None, used)))}

        def position(each: Input) -> int:
            return len(VIEWS) * (numbers[each.place] if each.place else len(numbers)) + each.view

        links = []
        for draft in drafts:
            assert draft.target.place
            growth = _growth(draft.errors, draft.fit.predictions)
            errors = draft.errors / (1 + growth * abs(draft.fit.predictions))
            chart = Chart(follows=True, cancels=draft.check == STEP_CHECK, bounded=True)
            residuals = Residuals(errors, chart, self._tolerance(draft))
            learning = _ordinary(errors, residuals.tolerance, strict=len(draft.fit.offsets) > 1)
            limits = learn_limits(
                residuals, learning, np.zeros(len(errors), dtype=bool), risk, self._own.pace
            )
            # The less a link explains, the more of it may be how the history happened to go.
            doubt = 1 + 2 * draft.left**2
            below, above = (
                tuple(significant(doubt * e, 4) for e in side) for side in (limits.below, limits.above)
            )
            limits = replace(limits, below=below, above=above)
            if not limits.wanders:
                limits = replace(limits, follows=_SLOWER * limits.follows, room=_ROOM, headroom=0.0)
            weights, offsets = (
                tuple(significant(x, 9) for x in e) for e in (draft.fit.weights, draft.fit.offsets)
            )
            link = Link(
                0, position(draft.target), tuple(map(position, draft.inputs)), weights, offsets, growth
            )
            links.append((draft.target.place[1], draft.check, link, limits))
        return Learned(tuple(self._seen(place)[0] for place in numbers), links)

    def _best(
        self, field: int, candidates: Sequence[Place], forms: Sequence[Form], most_error: float = math.inf
    ) -> Draft | None:
        drafts = filter(None, (self._draft(field, candidates, form) for form in forms))
        proven = (each for each in drafts if squared_error(each.errors) < most_error)
        return min(proven, key=lambda each: each.error, default=None)

    def _draft(self, field: int, candidates: Sequence[Place], form: Form) -> Draft | None:
        own = self._own.name, field
        target = Input(own, VIEWS.index(form.target))
        inputs = [
            *(Input(place, VIEWS.index(view)) for place in candidates for view in form.witnessed),
            *(Input(own, VIEWS.index(view)) for view in form.own),
            *(Input(None, at) for at in range(len(CALENDAR))),
        ]
        if not candidates:
            return None
        sources = [each.place[0] if each.place and each.place != own else None for each in inputs]
        table, values = self._columns(inputs), self._columns([target])[:, 0]
        # Even a short history shows that a daily rhythm explains as much, but not what it will be tomorrow.
        usable = np.array([each.place is not None or self._knows_days() for each in inputs])
        chosen, left = choose_columns(table, values, sources, usable, self._stretches, form.span)
        if left > _MOST_LEFT or not (fit := fit_linear(table[:, chosen], values, self._stretches, form.span)):
            return None
        return Draft(
            form.check, target, [inputs[each] for each in chosen], fit, values - fit.predictions, left
        )

    def _by_peers(self, field: int, candidates: Sequence[Place]) -> Draft | None:
        alike = [e for e in candidates if e[1] == field and self._site[e[0]].kind == self._own.kind]
        if len(peers := alike[:_MOST_PEERS]) < _FEWEST_PEERS:
            return None
        view = VIEWS.index("before" if all(self._seen(each)[0].together for each in peers) else "last")
        target, inputs = Input((self._own.name, field), view), [Input(each, view) for each in peers]
        values = self._columns([target])[:, 0]
        fit = fit_median(self._columns(inputs), values, FEWEST_PEERS)
        if fit is None or np.count_nonzero(~np.isnan(values - fit.predictions)) < FEWEST_ROWS:
            return None
        return Draft(LEVEL_CHECK, target, inputs, fit, values - fit.predictions)

    def _knows_days(self) -> bool:
        return bool(self._own.times[-1] - self._own.times[0] >= 2 * DAY)

    def _tolerance(self, draft: Draft) -> float:
        """How far rounding alone may move the error."""
        terms = zip(
            (draft.target, *draft.inputs), (1.0, *draft.fit.weights / len(draft.fit.offsets)), strict=True
        )
        fields = ((self._site[e.place[0]].fields[e.place[1]], weight) for e, weight in terms if e.place)
        # A state has no rounding: it is 0 or 1 exactly.
        steps = [
            w * rounding_step(e) for e, w in fields if (e.high or 0) - (e.low or 0) > _FEWEST_VALUES * e.step
        ]
        return max(math.hypot(*steps) / (1 if draft.check == STEP_CHECK else 2), 1e-9 * draft.error, 1e-12)

    def _seen(self, place: Place) -> tuple[Witness, Floats]:
        if place not in self._views:
            other = self._own if place[0] == self._own.name else self._site[place[0]]
            witness = as_witness(self._own, other, place[1])
            self._views[place] = witness, views(self._own, other, place[1], witness)
        return self._views[place]

    def _columns(self, inputs: Sequence[Input]) -> Floats:
        return np.array(
            [(self._seen(e.place)[1] if e.place else self._calendar)[:, e.view] for e in inputs]
        ).T


def _growth(errors: Floats, predictions: Floats) -> float:
    known = ~np.isnan(errors)
    levels, sizes = abs(predictions[known]), abs(errors[known] - np.median(errors[known]))
    order = np.argsort(levels)
    low, _, high = np.array_split(order, 3)
    (least, quiet), (most, loud) = (
        (levels[each].mean(), np.quantile(sizes[each], 0.9)) for each in (low, high)
    )
    if not (loud > 1.5 * quiet and most > 1.5 * least):
        return 0.0
    slope = (loud - quiet) / (most - least)
    return significant(slope / max(quiet - slope * least, loud / _MOST_GROWTH), 3)


def _ordinary(errors: Floats, tolerance: float, *, strict: bool) -> Mask:
    """The rows outside faults. To depart from a crowd of peers is a fault however often it happens."""
    rows = np.flatnonzero(~np.isnan(errors))
    sizes = abs(median_filter(errors[rows], _LASTING, mode="mirror") - np.median(errors[rows]))
    usual = block_peaks(sizes)[BLOCKS // 4]
    usual = min(usual, 2 * np.quantile(abs(errors[rows] - np.median(errors[rows])), 0.9)) if strict else usual
    faulty = np.convolve(sizes > OUTLYING * (usual + tolerance), np.ones(2 * _LASTING + 1), "same") > 0
    ordinary = np.ones(len(errors), dtype=bool)
    ordinary[rows[faulty]] = faulty.mean() > 0.5
    return ordinary
