"""How a sample of live traffic fits a model."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice

import numpy as np

from cps_edge.alerts.drift import share_outside
from cps_edge.arrays import Floats
from cps_edge.detect.encode import UNSEEN, field_reader
from cps_edge.detect.precision import decimal_step
from cps_edge.errors import BadInput, excerpt
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT, InputSettings
from cps_edge.input.values import fold
from cps_edge.model.baselines import DEFAULT
from cps_edge.model.manifest import Field
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline, Result
from cps_edge.tools.table import table

_SHOWN = 20
_MOST_NAMES = 10_000
_MOST_SOURCES = 500
_SAMPLE = 1000
_ENOUGH_FOR_PRECISION = 4
"""So many changes seldom all end in a zero by chance. A value that rests, like a setpoint, may well."""


class Comparison:
    def __init__(self, settings: InputSettings, model: Model) -> None:
        self.pipeline = Pipeline(settings, model)
        self._records = Counter[str]()
        self.pipeline.assembler.overhear = self._overhear
        self._values: dict[str, dict[str, deque[object]]] = {}
        """By source and field."""
        self._topics, self._other_names = Counter[str](), Counter[str]()
        self._labels, self._errors = Counter[str](), Counter[str]()

    def take(self, messages: Sequence[Message]) -> None:
        for message in messages:
            _count(self._topics, message.topic)
        self._note(self.pipeline.process(messages, -math.inf if messages else time.monotonic()))

    def finish(self) -> list[str]:
        """The report, line by line."""
        self._note(self.pipeline.process((), math.inf))
        if not self._topics:
            return []
        lines = table(("Topic", "Messages"), _commonest(self._topics))
        if self._is_site:
            lines += table(("Source", "Kind", "Limits", "Records"), self._sources())
        for name, fields in self._fields().items():
            rows = [self._compare(each, self._sample(name, each.name)) for each in fields]
            if not self._is_site or (rows := [row for row in rows if row[-1] or row[2] == "not found"]):
                lines += table((f"Field of {name}" if name else "Field", "Training", "Live", "Note"), rows)
        lines += table(("Verdict", "Records"), _commonest(self._labels))
        return [*lines, *table(("Rejected", "Reason"), [row[::-1] for row in _commonest(self._errors)])][:-1]

    def problem(self) -> str | None:
        if not self._topics:
            return "nothing arrived; check --topic and the broker's ACL, or listen for longer with --seconds"
        lacking = (
            field.required and not self._sample(name, field.name)
            for name, fields in self._fields().items()
            for field in fields
        )
        if missing := sum(lacking):
            return f"{missing} of the required fields never arrived; map their names in the config"
        return None if self._labels else "no record got a verdict"

    @property
    def _is_site(self) -> bool:
        return len(self.pipeline.router.kinds) > 1 or len(self.pipeline.router.known) > 1

    def _fields(self) -> dict[str, Sequence[Field]]:
        """For each source that was heard, or for one machine under the empty name."""
        if not self._is_site:
            return {"": self.pipeline.router.kinds[0].fields}
        return {
            each.name: each.detector.baselines.fields(each.baseline)[: len(each.detector.kind.fields)]
            for each in self.pipeline.site
            if each.detector and each.name in self._values
        }

    def _sources(self) -> Iterator[tuple[str, ...]]:
        for source in islice(self.pipeline.site, _MOST_SOURCES):
            kind = source.detector.kind if source.detector else None
            limits = "" if not kind else "its kind's" if source.baseline == DEFAULT else "its own"
            yield source.name, kind.name if kind else "none fits", limits, str(self._records[source.name])

    def _sample(self, source: str, field: str) -> list[object]:
        tables = [self._values[source]] if source else self._values.values()
        return [value for values in tables for value in values.get(field, ())]

    def _note(self, results: Sequence[Result]) -> None:
        for result in results:
            self._note_values(result.record.source, result.record.values)
            _count(self._records, result.record.source)
            if result.verdict:
                self._labels[result.verdict.label] += 1
            if result.error:
                _count(self._errors, result.error)

    def _overhear(self, reading: Reading) -> None:
        router = self.pipeline.router
        for name in reading.values.keys() - router.all_fields:
            _count(self._other_names, name)
        if reading.retained:  # It makes no record.
            known = {name: value for name, value in reading.values.items() if name in router.all_fields}
            self._note_values(router.known_as(reading.source) or reading.source, known)

    def _note_values(self, source: str, values: Mapping[str, object]) -> None:
        if source not in self._values and len(self._values) >= _MOST_SOURCES:
            return
        own = self._values.setdefault(source, {})
        for name, value in values.items():
            if value is not None:
                sample = own.setdefault(name, deque(maxlen=_SAMPLE))
                sample.append(value[:MAX_TEXT] if isinstance(value, str) else value)

    def _compare(self, field: Field, sample: list[object]) -> tuple[str, str, str, str]:
        trained = (
            ", ".join(field.usual[:3]) if field.vocabulary is not None else _range(field.low, field.high)
        )
        try:
            values = np.array(list(map(field_reader(field), sample)), dtype=np.float64)
        except BadInput as error:
            return field.name, trained, "unreadable", str(error)
        if not len(known := values[~np.isnan(values)]):
            return field.name, trained, "not found" if field.required else "absent", self._nearest(field.name)
        if field.vocabulary is not None:
            words = Counter(map(str, sample)).most_common(3)
            new = [excerpt(word) for word, code in zip(sample, values, strict=True) if code == UNSEEN]
            return (
                field.name,
                trained,
                ", ".join(word for word, _ in words),
                f"{new[0]} is new" if new else "",
            )
        return field.name, trained, _range(known.min(), known.max()), "; ".join(_differences(field, known))

    def _nearest(self, name: str) -> str:
        """A plant's names often differ only in case or in a prefix, as in Line1.PLC2.Pressure."""
        others = {fold(other): other for other in self._other_names}
        containing = [other for other in others if len(name) > 2 and other.endswith(fold(name))]
        nearest = list(dict.fromkeys([*containing, *get_close_matches(fold(name), others)]))[:3]
        return f"nearest: {', '.join(others[other] for other in nearest)}" if nearest else ""


def _differences(field: Field, values: Floats) -> Iterator[str]:
    if outside := share_outside(field, values):
        yield f"{math.ceil(outside * 100)}% outside training's range"
    distinct = np.unique(values)
    step = decimal_step(distinct)
    coarser = step > field.step and np.count_nonzero(np.diff(values)) >= _ENOUGH_FOR_PRECISION
    if coarser or step < field.step:
        yield f"{'coarser' if coarser else 'finer'}: {_rounding(step)}, training {_rounding(field.step)}"


def _rounding(step: float) -> str:
    return f"in steps of {step:g}" if step else "unrounded"


def _range(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _count(counter: Counter[str], name: str) -> None:
    if name in counter or len(counter) < _MOST_NAMES:
        counter[name[:MAX_TEXT]] += 1


def _commonest(counter: Counter[str]) -> list[tuple[str, str]]:
    rows = counter.most_common(_SHOWN)
    if more := len(counter) - len(rows):
        rows.append((f"and {more} more", counter.total() - sum(count for _, count in rows)))
    return [(name, str(count)) for name, count in rows]
