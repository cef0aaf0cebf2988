"""What a verdict says of each responsible field: which check failed, what was expected and what was seen."""

from collections.abc import Mapping
from itertools import islice
from math import inf, isnan

from cps_edge.detect.explain import FEW
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.precision import significant
from cps_edge.detect.scores import Scoring
from cps_edge.detect.verdict import Reason
from cps_edge.input.clock import format_duration
from cps_edge.model.baselines import Baselines
from cps_edge.model.links import LEVEL_CHECK, STEP_CHECK
from cps_edge.model.manifest import SPANS

OF_VALUES = ("range", "limit", "flood")
"""The checks whose error is the value itself."""
OF_LEVELS = ("relation", "schedule", "threshold", LEVEL_CHECK)
"""Those whose error is the value less its prediction."""
OF_STEPS = ("change", "dynamics", STEP_CHECK)
"""Those whose errors add up to how far the value has gone astray."""
OF_NUMBERS = (*OF_VALUES, *OF_LEVELS, *OF_STEPS)
"""All that say where a value should have been."""
_LISTED = 8
_BASES = {
    "range": "the end of its normal range",
    "limit": "the limit set for it",
    "flood": "the shortest time expected between records",
    "relation": "expected from {others}",
    "schedule": "expected at this time of day",
    "threshold": "where {last} usually switches",
    "change": "as far as it moves in that time",
    "dynamics": "expected from its past{also}",
}


def reasons(judgement: Judgement, baselines: Baselines, values: Mapping[str, object]) -> tuple[Reason, ...]:
    checks, fields = baselines.checks, baselines.fields(judgement.baseline)

    def reason(index: int) -> Reason:
        field, encoded = fields[index], judgement.features.item(index)
        if field.vocabulary is not None:
            found = Reason(field.name, None if isnan(encoded) else str(values[field.name])[:80], field.usual)
        else:
            normal = () if field.low is None or field.high is None else (field.low, field.high)
            found = Reason(field.name, None if isnan(encoded) else encoded, normal)
        if index not in judgement.failed or judgement.scoring is None:
            found.check = "classifier"
            return found
        check = judgement.failed[index].check
        found.check = checks[check].kind
        if (checked := checks[check].fields[0]) != index:
            found.detail = f"The likeliest cause of an unexpected {fields[checked].name}."
        elif found.check in (LEVEL_CHECK, STEP_CHECK):
            _describe_link(found, judgement, judgement.scoring, check)
        elif baselines.in_units:
            scale = float(baselines.scale(judgement.baseline, check, judgement.features))
            _describe(found, judgement.scoring, check, scale)
        return found

    def is_gross(index: int) -> bool:
        return checks[judgement.failed[index].check].kind in ("range", "limit", "values")

    blamed, failed = judgement.fields, tuple(judgement.failed)
    if blamed and blamed == failed:
        # A value out of range breaks every relation that uses it, which says nothing new.
        return tuple(map(reason, islice(filter(is_gross, blamed) if is_gross(blamed[0]) else blamed, FEW)))
    # What the classifier recognised may not be all that is wrong.
    others = (index for index in failed if index not in blamed and is_gross(index))
    return tuple(map(reason, (*blamed[:FEW], *islice(others, 1))))


def expected_band(
    kind: str, value: float, average: float, span: int, limits: tuple[float, float]
) -> tuple[float, float]:
    """Where a value would have passed, given its check's average error over `span` records."""
    if kind in OF_VALUES:
        return limits
    records = span if kind in OF_STEPS else 1
    return value + records * (limits[0] - average), value + records * (limits[1] - average)


def _describe_link(reason: Reason, judgement: Judgement, scoring: Scoring, index: int) -> None:
    baselines, span = scoring.baselines, scoring.shortest_failure(index)
    link = baselines.link(scoring.baseline, index)
    if link is None or not isinstance(reason.value, float):
        return
    scale = judgement.linked[index - len(baselines.checks)][1]
    (low, high), average = scoring.limits(index, span), scoring.average(index, span)
    least, most = expected_band(
        reason.check or "", reason.value, average * scale, SPANS[span], (low * scale, high * scale)
    )
    reason.expected = significant(least), significant(most)
    names = list(
        dict.fromkeys(name for name, _ in link.others(baselines.outlines[scoring.baseline].witnesses))
    )
    named = [*names[:FEW], *[f"{len(names) - FEW} more"] * (len(names) > FEW)]
    witnesses = f"{', '.join(named[:-1])} and {named[-1]} imply" if named[1:] else f"{named[0]} implies"
    off = (average - (low + high) / 2) * scale
    if reason.check == STEP_CHECK:
        what = (
            f"has moved {abs(off) * SPANS[span]:.3g} further {'up' if off > 0 else 'down'} than {witnesses}"
        )
    else:
        what = f"is {abs(off):.3g} {'above' if off > 0 else 'below'} what {witnesses}"
    reason.detail = f"{reason.field} {what}{f', over about {SPANS[span]} records' * (span > 0)}."


def _describe(reason: Reason, scoring: Scoring, index: int, scale: float) -> None:
    fields, span = scoring.baselines.fields(scoring.baseline), scoring.shortest_failure(index)
    check, average = scoring.baselines.checks[index], scale * scoring.average(index, span)
    low, high = (scale * each for each in scoring.limits(index, span))
    others = ", ".join([fields[each].name for each in check.fields[1:4]]) + ", ..." * (len(check.fields) > 4)
    lasting = f" over about {SPANS[span]} records" * (span > 0)
    if check.kind in OF_NUMBERS and isinstance(reason.value, float):
        least, most = expected_band(check.kind, reason.value, average, SPANS[span], (low, high))
        shown = least, most
        if inf in (-least, most):  # An open side is shown as far as the field is known to go.
            known = [each for each in (*reason.normal, *shown) if isinstance(each, float) and abs(each) < inf]
            shown = least if least > -inf else min(known), most if most < inf else max(known)
        reason.expected = significant(shown[0]), significant(shown[1])
        side, bound = ("Above", most) if average > high else ("Below", least)
        basis = _BASES[check.kind].format(
            others=others, last=fields[check.fields[-1]].name, also=others and f" and {others}"
        )
        reason.detail = f"{side} {bound:.6g}{lasting}, {basis}."
    elif check.values:
        field, (start, count) = fields[check.fields[0]], check.values
        allowed = list(
            dict.fromkeys(scoring.baselines.parameters[scoring.baseline, start : start + count].tolist())
        )
        words = [
            field.vocabulary[int(each)] if field.vocabulary else f"{each:.9g}" for each in allowed[:_LISTED]
        ]
        reason.detail = (
            f"Not one of its usual values: {', '.join(words)}{', ...' * (len(allowed) > _LISTED)}."
        )
    else:
        reason.detail = _in_words(check.kind, average, high if average > high else low, lasting, others)


def _in_words(kind: str, seen: float, limit: float, lasting: str, others: str) -> str | None:
    match kind:
        case "frozen" | "duration":
            seconds, longest = format_duration(abs(seen)), format_duration(abs(limit))
            return f"Unchanged for {seconds}; expected at most {longest}."
        case "noise":
            return f"Off its prediction by {seen:.3g} a record{lasting}; expected at most {limit:.3g}."
        case "switching":
            return f"Changed in {seen:.0%} of records{lasting}; expected at most {limit:.0%}."
        case "replay":
            return f"{seen:.0%} of records repeated a recent one{lasting}; expected at most {limit:.0%}."
        case "repeat":
            return "Its latest values repeat an earlier stretch, one for one."
        case "timer":
            return "Running at a time of day when it never has."
        case "overdue":
            return "Its daily run has not started."
        case "missing":
            return f"Absent from {seen:.0f} records in a row; expected at most {int(limit)}."
        case "rate":
            what = f"Its rise a second is {seen:+.3g} from that expected of {others}" if others else ""
            side = "most" if seen > limit else "least"
            return f"{what or f'Rising by {seen:.3g} a second'}{lasting}; expected at {side} {limit:.3g}."
        case _:
            return None
