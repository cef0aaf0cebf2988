"""The report's opening in plain words, and how it writes numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import gammaincinv

from cps_edge.detect.precision import significant
from cps_edge.input.clock import DAY, format_duration
from cps_edge.model.manifest import Kind
from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.figures import ClassFigures
from cps_train.evaluation.trials import SORTS
from cps_train.report.coverage import Covered, covered

ROLES = {
    "reading": "A measurement, checked against its past and what goes with it",
    "state": "One of a few values, such as on or off",
    "setting": "Changed by people, and otherwise still",
    "command": "Sent by a controller",
    "counter": "It only rises, so its rate is checked",
    "angle": "It wraps around at a full turn",
    "housekeeping": "About the device and not the plant, such as its signal strength",
}
_CAUGHT = 0.9
_NAMED = 6
_FEW_ROWS = 30


@dataclass(frozen=True)
class Answer:
    question: str
    figure: str
    """Empty if the data cannot answer the question."""
    meaning: str
    sentences: list[str]


def answers(evaluation: Evaluation, kind: Kind) -> list[Answer]:
    if not _tested(evaluation) and (coverage := covered([kind])).fields:
        return [*_simulated(coverage), _false_alerts(evaluation)]
    return [_caught(evaluation, kind), _missed(evaluation, kind), _false_alerts(evaluation)]


def percent(share: float | None) -> str:
    """Never rounded to 0% or 100% unless it is."""
    if share is None:
        return "-"
    if share in (0, 1):
        return f"{share:.0%}"
    if not 0.0001 <= share <= 0.9999:
        return "<0.01%" if share < 0.5 else ">99.99%"
    return f"{share:.1%}" if 0.01 <= share <= 0.999 else f"{share:.2%}"


def number(value: float) -> str:
    whole = isinstance(value, int) or 100 <= abs(value) < 1e12
    return f"{value:,.0f}" if whole else f"{value:.3g}"


def _simulated(coverage: Covered) -> list[Answer]:
    fields = [each.coverage for each in coverage.fields]
    caught = Counter(sort for each in fields for sort in each.caught)
    missed = Counter(sort for each in fields for sort in each.missed)
    weak = sum(bool(each.missed) for each in fields)

    def by_sort(counts: Counter[str], outcome: str) -> list[str]:
        listed = ", ".join(f"{each} {counts[each]:,}" for each in SORTS if counts[each])
        return [f"Fields on which each sort was {outcome}: {listed}."] if listed else []

    passing = "Tampering that is smaller or slower than the table shows can pass, as can a close imitation."
    return [
        Answer(
            "What is caught",
            f"{coverage.complete:,} of {len(fields):,}",
            "fields raised an alert under every sort of simulated tampering",
            by_sort(caught, "caught"),
        ),
        Answer(
            "What is missed",
            f"{weak:,}",
            f"field{'s' * (weak != 1)} let some sort pass",
            [*by_sort(missed, "missed"), *coverage.gaps(), passing],
        ),
    ]


def _caught(evaluation: Evaluation, kind: Kind) -> Answer:
    question, tested = "What is caught", _tested(evaluation)
    if not tested:
        sentences = ["The scored rows hold no attack, so they cannot show what would be caught."]
        if kind.checks:
            sentences.append(
                f"It flags a record that breaks any of {len(kind.checks)} checks on normal behaviour."
            )
        return Answer(question, "", "", sentences)
    sentences = []
    if (incidents := evaluation.incidents) and incidents.median_delay is not None:
        delay = f"within {format_duration(incidents.median_delay)}" if incidents.median_delay else "at once"
        sentences.append(
            f"{incidents.found:,} of {incidents.attacks:,} attacks opened an alert, typically {delay}."
        )
    if caught := [each.name for each in tested if (each.flagged or 0) >= _CAUGHT and each.rows >= _FEW_ROWS]:
        sentences.append(f"Classes that were nearly always flagged: {_listed(caught)}.")
    return Answer(
        question, percent(_flagged_share(tested)), f"of {_kind(tested)} records were flagged", sentences
    )


def _missed(evaluation: Evaluation, kind: Kind) -> Answer:
    tested, sentences = _tested(evaluation), []
    if (incidents := evaluation.incidents) and incidents.found < incidents.attacks:
        sentences.append(
            f"{incidents.attacks - incidents.found:,} of {incidents.attacks:,} attacks opened no new alert."
        )
    weakest = sorted(tested, key=lambda each: each.flagged or 0)
    if missed := [
        f"{each.name} ({percent(1 - share)})" for each in weakest if (share := each.flagged or 0) < _CAUGHT
    ]:
        sentences.append(f"Classes most often missed: {_listed(missed)}.")
    if scarce := [each.name for each in evaluation.figures.classes[1:] if each.rows < _FEW_ROWS]:
        sentences.append(f"Classes with too few rows to judge: {_listed(scarce)}.")
    sentences.append(
        "An attack that keeps every field within its normal behaviour can pass."
        if kind.checks
        else "This model knows only the classes it was trained on. Expect it to miss other attacks."
    )
    figure = percent(1 - _flagged_share(tested)) if tested else ""
    return Answer("What is missed", figure, f"of {_kind(tested)} records passed as normal", sentences)


def _false_alerts(evaluation: Evaluation) -> Answer:
    question, share, incidents = (
        "False alerts to expect",
        evaluation.figures.false_alarms,
        evaluation.incidents,
    )
    if share is None:
        return Answer(question, "", "", ["The scored rows hold no normal operation."])
    if incidents is None:
        why = "The history has no clock, so alerts a day cannot be counted."
        scale = f"At one record a second, that is {share * DAY:,.0f} flagged records a day."
        return Answer(question, percent(share), "of normal records were flagged", [why, scale])
    # The upper end of the exact 95% interval for a Poisson count.
    most = float(gammaincinv(incidents.false_alerts + 1, 0.975)) / incidents.days
    sentences = [
        f"The scored rows gave {incidents.false_alerts:,} in {format_duration(incidents.days * DAY)}. "
        "More data would narrow the estimate.",
        f"{percent(share)} of normal records were flagged.",
    ]
    return Answer(
        question,
        _roughly(incidents.false_alerts_per_day),
        f"a day, and possibly up to {_roughly(most)}",
        sentences,
    )


def _roughly(value: float) -> str:
    return number(significant(value, 2))


def _tested(evaluation: Evaluation) -> list[ClassFigures]:
    return [each for each in evaluation.figures.classes[1:] if each.rows]


def _flagged_share(classes: Sequence[ClassFigures]) -> float:
    return sum(each.rows * (each.flagged or 0) for each in classes) / sum(each.rows for each in classes)


def _kind(classes: Sequence[ClassFigures]) -> str:
    return " and ".join(sorted({each.kind for each in classes}))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
