"""What an alert shows of a flagged record: reasons, and the latest values beside what was expected."""

from collections.abc import Callable, Collection, Iterable, Sequence
from math import isfinite, isnan, nan
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from cps_edge.alerts.alert import SentCommand, Series, Track, Trend
from cps_edge.arrays import Floats
from cps_edge.detect.detector import Detector
from cps_edge.detect.explain import FEW
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.precision import significant
from cps_edge.detect.reasons import OF_LEVELS, OF_VALUES, reasons
from cps_edge.detect.scores import Scoring
from cps_edge.detect.verdict import Reason
from cps_edge.input.record import Record

RECORDS = 30
_STEADY_SPREADS = 2
_DRAWN = (*OF_VALUES, *OF_LEVELS)


class Band(NamedTuple):
    """Which limits a trend shows."""

    check: int
    span: int


class Account(Struct, gc=False):
    detector: Detector
    judgement: Judgement
    record: Record
    beside: Callable[[Record, Sequence[tuple[str, str]]], tuple[tuple[Track, ...], tuple[SentCommand, ...]]]
    """Gives these fields' latest values as of a record, and the commands to their sources and its own."""

    def reasons(self, fields: Sequence[int]) -> tuple[Reason, ...] | None:
        """These fields' reasons, unless the verdict's are about them."""
        judgement = self.judgement
        if not (judgement.scoring and fields) or fields[0] == judgement.fields[0]:
            return None
        failed = {each: judgement.failed[each] for each in fields if each in judgement.failed}
        about_them = replace(judgement, fields=tuple(fields), failed=failed)
        return reasons(about_them, self.detector.baselines, self.record.values)

    def witnesses(self, fields: Collection[int]) -> list[str]:
        """The other sources that the failed checks of these fields go by."""
        failed = (each.check for field, each in self.judgement.failed.items() if field in fields)
        return [source for check in failed for source, _ in self._others(check)[:FEW]]

    def trend(self, fields: Iterable[int], bands: dict[int, Band | None]) -> Trend:
        """A field keeps the band that it is first given in `bands`, so that one plot can join the trends."""
        watched, rows, drawn = self.detector.kind.watched, self._recent(), {}
        came, others = rows[:, -1] == rows[:, -1], []
        scoring = self.detector.scoring(self.judgement) if self.detector.baselines.in_units else None
        for index in [each for each in fields if watched[each].vocabulary is None][:FEW]:
            values = rows[:, index]
            low = high = np.full(len(values), nan)
            if scoring and index not in bands:
                bands[index] = self._band_of(scoring, index)
            if scoring and (band := bands[index]):
                low, high = self._expected(scoring, band, values, rows)
            if failure := self.judgement.failed.get(index):
                others += self._others(failure.check)
            others += self._others(band.check) if scoring and (band := bands[index]) else []
            edges = (
                [significant(e) if isfinite(e) else None for e in side[came].tolist()] for side in (low, high)
            )
            drawn[watched[index].name] = Series(
                [None if isnan(x) else x for x in values[came].tolist()], *edges
            )
        beside = self.beside(self.record, list(dict.fromkeys(others))[:FEW])
        return Trend(rows[came, -1].round(3).tolist(), drawn, *beside)

    def steady_shift(self, among: Collection[int]) -> str | None:
        """In words, if some of these fields have moved to a new level for good, as after a recalibration."""
        fields, names = self.detector.baselines.fields(self.judgement.baseline), []
        rows = self._recent()[:, : len(self.detector.kind.fields)]
        # Records that repeat are a replay or a frozen link, unless their values are new.
        moving = len({row.tobytes() for row in rows}) > len(rows) / 2
        for index in (each for each in among if each < rows.shape[1]):
            field, values = fields[index], rows[:, index][~np.isnan(rows[:, index])]
            if (
                len(values) > RECORDS / 2
                and np.std(values - values[0]) <= _STEADY_SPREADS * field.spread + field.step
            ):
                new = (
                    field.low is None
                    or field.high is None
                    or ((values < field.low) | (values > field.high)).all()
                )
                names += [field.name] * bool(moving or new)
        if not names:
            return None
        return (
            f"A lasting steady shift in {', '.join(names)}. A recalibration or a change of duty looks like "
            "this, and so does a constant forgery. Only if the plant did change, mute it or update the model."
        )

    def _recent(self) -> Floats:
        judgement = self.judgement
        if judgement.recent is None:
            return np.array([[*judgement.features[: self.detector.context.watched], self.record.time]])
        return judgement.recent[judgement.place + 1 - RECORDS : judgement.place + 1]

    def _others(self, check: int) -> list[tuple[str, str]]:
        baselines, row = self.detector.baselines, self.judgement.baseline
        return link.others(baselines.outlines[row].witnesses) if (link := baselines.link(row, check)) else []

    def _band_of(self, scoring: Scoring, field: int) -> Band | None:
        """The band of a check on the field's level. One on its steps would follow a false value, and then
        blame the recovery."""
        baselines = scoring.baselines
        reach = baselines.reach[scoring.baseline].sum(axis=0)
        checks = ((index, baselines.checks[index]) for index in baselines.checks_using(field))
        own = [at for at, check in checks if check.fields[0] == field and check.kind in _DRAWN]
        failure = self.judgement.failed.get(field)
        if failed := [each for each in own if scoring.scores[each] > 1]:
            check = failure.check if failure and failure.check in failed else failed[0]
            return Band(check, scoring.shortest_failure(check))
        usable = [each for each in own if isfinite(reach[0, each]) and isfinite(scoring.average(each, 0))]
        return Band(min(usable, key=lambda each: reach[0, each]), 0) if usable else None

    def _expected(self, scoring: Scoring, band: Band, values: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """The lowest and highest value that would have passed in each record."""
        judgement, detector, (low, high) = self.judgement, self.detector, scoring.limits(*band)
        if detector.kind.checks[band.check].kind in OF_VALUES:
            return np.full(len(values), low), np.full(len(values), high)
        errors, scales = np.full(len(values), nan), np.ones(len(values))
        if link := detector.baselines.link(judgement.baseline, band.check):
            if judgement.recent_links is not None:
                recent = judgement.recent_links[judgement.place + 1 - RECORDS : judgement.place + 1]
                errors = recent[:, band.check - detector.graph_checks].astype(np.float32).astype(np.float64)
            errors = np.append(errors[1:], nan) if link.is_late else errors
            # The prediction is the value less the error, which was divided by a scale that grows with it.
            scales = (1 + link.growth * abs(values)) / (1 + link.growth * errors * np.sign(values)).clip(0.1)
        else:
            features, all_errors = detector.errors_of(rows, judgement.baseline)
            errors = np.append(all_errors[:-1, band.check], scoring.average(band.check, 0))
            features[-1] = judgement.features
            scales = detector.baselines.scale(judgement.baseline, band.check, features)
        return values + scales * (low - errors), values + scales * (high - errors)
