"""A flagged record's account of some fields: reasons, and the latest values beside what was expected."""

from collections.abc import Collection
from math import isfinite, isnan, nan

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from cps_edge.alerts.alert import Series, Trend
from cps_edge.arrays import Floats
from cps_edge.detect.detector import Detector
from cps_edge.detect.explain import FEW
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.precision import significant
from cps_edge.detect.reasons import OF_NUMBERS, OF_STEPS, OF_VALUES, expected_band, reasons
from cps_edge.detect.scores import Scoring
from cps_edge.detect.verdict import Reason
from cps_edge.input.record import Record
from cps_edge.model.manifest import SPANS

RECORDS = 30
_STEADY_SPREADS = 2


class Account(Struct, gc=False):
    detector: Detector
    judgement: Judgement
    record: Record

    def of(self, fields: Collection[int]) -> tuple[tuple[Reason, ...] | None, Trend]:
        """These fields' reasons, unless the verdict's are about them, and their trend."""
        judgement, detector = self.judgement, self.detector
        blamed = [each for each in dict.fromkeys((*judgement.fields, *judgement.failed)) if each in fields]
        own = None
        if judgement.scoring and blamed and blamed[0] != judgement.fields[0]:
            # The verdict is mostly about another incident.
            failed = {each: judgement.failed[each] for each in blamed if each in judgement.failed}
            about_them = replace(judgement, fields=tuple(blamed), failed=failed)
            own = reasons(about_them, detector.baselines, self.record.values)
        watched, rows, errors, drawn = detector.kind.watched, self._recent(), None, {}
        came = rows[:, -1] == rows[:, -1]
        scoring = detector.scoring(judgement) if detector.baselines.in_units else None
        for index in [each for each in blamed if watched[each].vocabulary is None][:FEW]:
            values = rows[came, index].tolist()
            bands = [(nan, nan)] * len(values)
            if scoring and (check := self._check_to_draw(scoring, index)) is not None:
                predicted = detector.kind.checks[check].kind not in OF_VALUES
                if predicted and errors is None:
                    features, errors = (each[came] for each in detector.errors_of(rows, judgement.baseline))
                    features[-1] = judgement.features
                    errors[-1] = scoring.scored.errors[scoring.at]
                own_errors = errors[:, check].tolist() if predicted and errors is not None else values
                scales = detector.baselines.scale(judgement.baseline, check, features) if predicted else None
                bands = _bands(scoring, check, values, own_errors, scales)
            low, high = (
                [significant(e) if isfinite(e) else None for e in side] for side in zip(*bands, strict=True)
            )
            drawn[watched[index].name] = Series([None if isnan(x) else x for x in values], low, high)
        return own, Trend(rows[came, -1].round(3).tolist(), drawn)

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

    def _check_to_draw(self, scoring: Scoring, field: int) -> int | None:
        """The one that failed if it predicts a number, or else the field's nearest to failing that does."""
        limited = np.isfinite(scoring.baselines.reach[scoring.baseline]).any(axis=(0, 1)).tolist()
        own = [
            index
            for index, check in enumerate(scoring.baselines.checks)
            if check.fields[0] == field and check.kind in OF_NUMBERS and limited[index]
        ]
        if field in self.judgement.failed and self.judgement.failed[field].check in own:
            return self.judgement.failed[field].check
        return max(own, key=scoring.scores.__getitem__, default=None)


def _bands(
    scoring: Scoring, check: int, values: list[float], errors: list[float], scales: Floats | None
) -> list[tuple[float, float]]:
    """The lowest and highest value that would have passed in each record."""
    kind = scoring.baselines.checks[check].kind
    # A small error in each step shows only as their sum.
    span = scoring.shortest_failure(check) if kind in (*OF_STEPS, "flood") else 0
    limits, average = scoring.limits(check, span), scoring.baselines.centres.item(scoring.baseline, check)
    if scales is None:
        return [limits] * len(values)
    bands = []
    for value, error, scale in zip(values, errors, scales.tolist(), strict=True):
        known = isfinite(error)
        average += (error - average) / SPANS[span] if known else 0
        scaled = scale * limits[0], scale * limits[1]
        bands.append(expected_band(kind, value, scale * average if known else nan, SPANS[span], scaled))
    return bands
