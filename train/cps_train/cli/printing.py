"""Evaluations and runs, as the commands print them."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from pathlib import Path

from cps_edge.errors import excerpt, printable
from cps_edge.input.clock import DAY, format_duration
from cps_edge.input.plan import Plan
from cps_edge.model.manifest import Manifest
from cps_edge.shell import command_line
from cps_edge.tools.table import table
from cps_train.cli.terminal import percent, print_table
from cps_train.data.names import listing
from cps_train.evaluation.alerting import IncidentFigures
from cps_train.evaluation.assess import Evaluation, SourceFigures
from cps_train.evaluation.figures import Figures
from cps_train.evaluation.summary import Summary, Suspect
from cps_train.plan.words import HEADINGS, plan_summary, plan_table
from cps_train.recipes.task import Budget
from cps_train.report.commands import commands_summary
from cps_train.report.coverage import Covered, covered, size_and_delay
from cps_train.report.neighbours import Vouching
from cps_train.report.suspects import suspect_groups
from cps_train.runs.folder import REPORT
from cps_train.runs.site import SiteRun

_ROWS_SHOWN, _WEAKEST_SHOWN = 30, 5


def print_plan(plan: Plan | None) -> None:
    if plan:
        print(
            "The site's plan",
            "",
            *table(HEADINGS, plan_table(plan)),
            printable(plan_summary(plan)),
            "",
            sep="\n",
        )


def print_run(site: SiteRun) -> None:
    print_plan(site.model.manifest.plan)
    _print_kinds(site)
    tested = all(run.summary.scored_on == "test" for run in site.runs)
    print(f"\n{'Held-out' if tested else 'Validation'} figures\n")
    print_evaluation(site.evaluation)
    if all(each.settings.recipe == "auto" for each in site.runs):
        _print_overruns(site.evaluation, site.runs[0].settings.budget)
    _print_whole_site(site.model.manifest)
    if unchanged := [name for each in site.kept for name in each.kind.baselines or [each.kind.name]]:
        print(f"Unchanged: {listing(unchanged)}.")
    for warning in site.warnings:
        print(warning)


def _print_kinds(site: SiteRun) -> None:
    """What is true of them all is said once, first."""
    notes = [list(_notes(run.summary)) for run in site.runs]
    common = [each for each in notes[0] if len(notes) > 1 and all(each in own for own in notes)]
    for sentence in common:
        print(sentence)
    for run, own in zip(site.runs, notes, strict=True):
        if len(site.runs) > 1 or site.kept:
            fields = listing(each.name for each in run.dataset.fields)
            print(f"\nThe kind {excerpt(run.dataset.name)}: {fields}")
        print(*(each for each in own if each not in common), sep="\n")
        _print_suspects(run.summary.suspects)


def _notes(summary: Summary) -> Iterator[str]:
    normal, rows = next(iter(summary.training_rows.items()))
    total = sum(summary.training_rows.values())
    if len(summary.training_rows) > 1:
        yield f"The normal class is {normal!r}: {rows / total:.1%} of {total:,} training rows."
    else:
        yield f"All {total:,} training rows are taken as normal."
    yield from (summary.split, *summary.findings, *summary.notes)


def _print_whole_site(manifest: Manifest) -> None:
    print()
    if (vouching := Vouching(manifest.kinds)).sources > 1:
        print(vouching.summary())
    if manifest.commands:
        print(commands_summary(manifest.commands))
    _print_coverage(covered(manifest.kinds))


def _print_coverage(coverage: Covered) -> None:
    if fields := coverage.fields:
        shown = (
            fields if len(coverage.sources) == 1 and len(fields) <= _ROWS_SHOWN else fields[:_WEAKEST_SHOWN]
        )
        print(coverage.summary(), "The weakest first:\n")
        rows = [
            (
                printable(each.name),
                f"{each.share:.0%} of its range",
                size_and_delay(each, "bias")[0],
                size_and_delay(each, "ramp")[0],
                " ".join(each.coverage.missed),
            )
            for each in shown
        ]
        print_table(("field", "error that passed", "smallest bias", "slowest ramp an hour", "missed"), rows)
        print(f"The report has the other {len(fields) - len(shown):,}." * (len(shown) < len(fields)))
    for sentence in coverage.gaps():
        print(sentence)


def print_next_step(site: SiteRun, folder: Path) -> None:
    recipes = " and ".join(dict.fromkeys(each.settings.recipe for each in site.runs))
    print(f"\nModel: {recipes}, {site.model.size / 1000:,.0f} kB. Report: {folder / REPORT}")
    print(f"Next: cps-train export {command_line(folder)} --onnx")


def _print_sources(sources: Sequence[SourceFigures]) -> None:
    """Of a large site, those that most need a look."""
    attacked = any(each.attacks for each in sources)
    worst = nsmallest(
        _ROWS_SHOWN, sources, lambda e: (e.own_baseline, -e.false_alerts, -(e.false_alarms or 0))
    )
    rows = [
        (
            *(printable(each.name), printable(each.kind), "its own" if each.own_baseline else "its kind's"),
            *(
                format_duration(each.interval) if each.interval and each.own_baseline else "-",
                f"{each.rows:,}",
            ),
            *(
                percent(each.false_alarms),
                f"{each.false_alerts:,}",
                f"{each.found} of {each.attacks}" * attacked,
            ),
        )
        for each in sources
        if each in worst
    ]
    print_table(
        ("source", "kind", "limits", "pace", "rows", "false alarms", "false alerts", "found" * attacked), rows
    )
    print(
        f"and {len(sources) - len(rows):,} more, with fewer false alarms\n"
        if len(rows) < len(sources)
        else ""
    )


def print_evaluation(evaluation: Evaluation) -> None:
    figures = evaluation.figures
    if len(evaluation.sources) > 1:
        _print_sources(evaluation.sources)
    if len(figures.classes) > 1:
        _print_classes(evaluation)
        print()
        if evaluation.published:
            print(f"{_overall(evaluation.published)} rows, by the published label")
            print(f"{_overall(figures)} rows, with `unknown` as its closest class")
        else:
            print(f"{_overall(figures)} rows")
        if evaluation.distinct.rows < figures.rows:
            print(f"{_overall(evaluation.distinct)} distinct rows")
    if figures.false_alarms is not None:
        print(f"False alarms: {percent(figures.false_alarms)} of normal rows")
    if figures.missed_attacks is not None:
        print(f"Missed: {percent(figures.missed_attacks)} of attack rows")
    if figures.mean_cost is not None:
        print(f"Mean cost: {figures.mean_cost:.4f}")
    for count, meaning in (
        (sum(evaluation.unknown) * (len(figures.classes) > 1), "Called `unknown`"),
        (evaluation.rejected, "Rejected for a missing value, and not scored"),
        (evaluation.unlabelled, "Not labelled, and not scored"),
    ):
        if count:
            print(f"{meaning}: {count:,} rows")
    if evaluation.missing:
        print(f"Those rows lack {listing(evaluation.missing)}. The checks on other fields still ran on them.")
    if evaluation.incidents:
        _print_incidents(evaluation.incidents)


def _print_classes(evaluation: Evaluation) -> None:
    header = ["class", "rows", "precision", "recall", "F1", "flagged", "as unknown"]
    classes = (evaluation.published or evaluation.figures).classes
    rows = [
        [
            each.name,
            f"{each.rows:,}",
            *map(percent, (each.precision, each.recall, each.f1, each.flagged)),
            f"{n:,}",
        ]
        for each, n in zip(classes, evaluation.unknown, strict=True)
    ]
    if evaluation.published:
        header += ["recall by closest", "F1 by closest"]
        for row, each in zip(rows, evaluation.figures.classes, strict=True):
            row += [percent(each.recall), percent(each.f1)]
    print_table(header, rows)


def _overall(figures: Figures) -> str:
    return f"Accuracy {percent(figures.accuracy)}, macro-F1 {figures.macro_f1:.3f}, on {figures.rows:,}"


def _print_incidents(incidents: IncidentFigures) -> None:
    if incidents.attacks:
        delay = (
            ""
            if incidents.median_delay is None
            else f", median delay {format_duration(incidents.median_delay)}"
        )
        print(
            f"Attacks that opened an alert: {incidents.found:,} of {incidents.attacks:,}{delay} "
            f"(attack rows up to {format_duration(incidents.merge_gap)} apart are one attack)"
        )
    print(
        f"False alerts: {incidents.false_alerts:,} in {format_duration(incidents.days * DAY)}, "
        f"or {incidents.false_alerts_per_day:,.2f} a day. Time in alarm: {percent(incidents.time_in_alarm)}"
    )


def _print_overruns(evaluation: Evaluation, budget: Budget) -> None:
    over = []
    if (evaluation.figures.false_alarms or 0) > budget.false_alarms:
        over.append(f"{percent(budget.false_alarms)} false alarms")
    if evaluation.incidents and evaluation.incidents.false_alerts_per_day > budget.false_alerts_per_day:
        over.append(f"{budget.false_alerts_per_day:g} false alerts a day")
    if over:
        print(f"These rows exceed the budget of {' and '.join(over)}. A longer history usually helps.")


def _print_suspects(suspects: tuple[Suspect, ...]) -> None:
    for group in suspect_groups(suspects):
        print(f"\n{group.advice}")
        for each, option in group.rows:
            print(f"  {option}    {each.rows:,} rows: {', '.join(each.fields)}")
