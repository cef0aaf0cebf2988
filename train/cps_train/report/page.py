"""Filling the template. The page holds its own styles and pictures, and no script."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cps_edge.input.clock import format_duration, format_time
from cps_edge.model.manifest import Kind, Manifest
from cps_train.data.names import listing
from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.charts import Bars, Curve, Tree
from cps_train.evaluation.summary import Summary
from cps_train.plan.words import HEADINGS, plan_summary, plan_table
from cps_train.report import words
from cps_train.report.commands import commands_summary, topic_words
from cps_train.report.coverage import METHOD, OTHER_SORTS, covered, size_and_delay
from cps_train.report.neighbours import Vouching
from cps_train.report.suspects import suspect_groups


def write_report(
    kinds: Sequence[tuple[Kind, Summary]],
    site: Evaluation,
    warnings: Sequence[str],
    path: Path,
    manifest: Manifest | None = None,
) -> None:
    """`kinds` were fitted just now. The `manifest` also has those that an update left as they were."""
    environment = _environment()
    all_kinds = manifest.kinds if manifest else [kind for kind, _ in kinds]
    plan, commands = (manifest.plan, manifest.commands) if manifest else (None, ())
    sections = [Markup(environment.get_template("kind.html").render(_about(*each))) for each in kinds]
    named = [(*each, section) for each, section in zip(kinds, sections, strict=True)]
    page = environment.get_template("report.html").render(
        sections=named,
        site=site,
        warnings=warnings,
        coverage=covered(all_kinds, commands),
        method=METHOD,
        vouching=Vouching(all_kinds),
        commands=commands
        and {"summary": commands_summary(commands), "topics": list(map(topic_words, commands))},
        plan=plan and {"headings": HEADINGS, "rows": plan_table(plan), "summary": plan_summary(plan)},
    )
    path.write_text(page, encoding="utf-8", errors="replace")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=words.percent, number=words.number, duration=format_duration, time=format_time
    )
    environment.filters["listing"] = listing
    return environment


def _about(kind: Kind, summary: Summary) -> dict[str, object]:
    from cps_train.report import plots  # Only here, since matplotlib loads slowly.

    incidents = summary.evaluation.incidents
    attacks = incidents.attack_spans if incidents else []
    return {
        "summary": summary,
        "kind": kind,
        "evaluation": summary.evaluation,
        "figures": summary.evaluation.figures,
        "incidents": incidents,
        "answers": words.answers(summary.evaluation, kind),
        "attacks": Counter(each.label for each in attacks),
        "found": Counter(each.label for each in attacks if each.delay is not None),
        "curves": [chart for chart in summary.charts if isinstance(chart, Curve)],
        "bars": [chart for chart in summary.charts if isinstance(chart, Bars)],
        "trees": [chart for chart in summary.charts if isinstance(chart, Tree)],
        "suspects": list(suspect_groups(summary.suspects)),
        "plots": plots,
        "coverage": covered([kind]),
        "roles": words.ROLES,
        "other_sorts": OTHER_SORTS,
        "size_and_delay": size_and_delay,
    }
