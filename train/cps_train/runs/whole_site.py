"""What only the site as a whole can teach: who vouches for whom, and what its commands do."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from cps_edge.input.plan import Plan
from cps_edge.model.commands import CommandTopic
from cps_edge.model.manifest import Coverage, Kind, Manifest
from cps_edge.model.session import Model
from cps_export.freeze import Frozen
from cps_train.data.config import Config
from cps_train.data.names import listing
from cps_train.data.rows import Dataset, Rows
from cps_train.evaluation.assess import evaluate
from cps_train.evaluation.coverage import try_tampering, with_coverage
from cps_train.evaluation.judging import judge_site
from cps_train.neighbours.command_logs import site_commands, with_knowledge, with_rules
from cps_train.neighbours.links import Learned
from cps_train.neighbours.series import Series, site_series
from cps_train.neighbours.site import learn_site, links_of, with_links
from cps_train.runs.fit import Progress, Run


@dataclass(frozen=True)
class WholeSite:
    runs: Sequence[Run]
    plan: Plan | None
    commands: Sequence[CommandTopic]


def fit_whole_site(
    runs: Sequence[Run],
    kept: Sequence[Frozen],
    config: Config,
    earlier: Manifest | None,
    progress: Progress,
) -> WholeSite:
    """In an update, a source keeps its `earlier` links unless its witnesses' rows came with its own."""
    old = {name: own for kind in (earlier.kinds if earlier else ()) for name, own in links_of(kind).items()}
    plan = config.plan
    progress("finding neighbours")
    learned = _links(runs, [run.dataset.train for run in runs], plan, old)
    if any(each.links for each in learned.values()):
        runs = _with_links(runs, kept, plan, learned, old)
    progress("simulating tampering")
    runs = _with_coverage(runs)
    commands = list(earlier.commands) if earlier else []
    if plan and config.logs:
        progress("learning commands")
        everything = _series(runs, [_joined(run.dataset) for run in runs], plan)
        plan, commands = site_commands(config.logs, plan, everything, commands)
    kinds = [each.kinds[0] for each in (*kept, *(run.frozen for run in runs))]
    fields = {name: [each.name for each in kind.fields] for kind in kinds for name in kind.baselines}
    return WholeSite(
        runs, plan, with_rules(with_knowledge(commands, config.fields, plan), config.commands, fields)
    )


def _with_links(
    runs: Sequence[Run],
    kept: Sequence[Frozen],
    plan: Plan | None,
    learned: dict[str, Learned],
    old: dict[str, Learned],
) -> list[Run]:
    """The runs with their links, and with figures from all sources' held-out rows together."""
    scored = learned
    if any(run.dataset.test is None for run in runs):
        scored = _links(runs, [run.scored_train for run in runs], plan, old)
    parts = [run.scored.described_as(with_links(run.scored.kinds[0], scored)) for run in runs]
    whole = Frozen.joining([*kept, *parts])
    model = Model((whole.with_site(plan, ()) if plan else whole).content)
    all_judged = judge_site(model, [(at, run.judged.rows) for at, run in enumerate(runs, len(kept))])
    linked = []
    for run, judged in zip(runs, all_judged, strict=True):
        frozen = run.frozen.described_as(with_links(run.frozen.kinds[0], learned))
        summary = structs.replace(run.summary, evaluation=evaluate([judged], costs=run.dataset.costs))
        linked.append(
            replace(run, frozen=frozen, model=Model(frozen.content), summary=summary, judged=judged)
        )
    return linked


def _with_coverage(runs: Sequence[Run]) -> list[Run]:
    found: list[dict[str, tuple[Coverage, ...]]] = [{} for _ in runs]
    for tried in try_tampering([run.judged for run in runs]):
        found[tried.part][tried.source] = tried.coverage
    present, covered = {name for run in runs for name in run.frozen.kinds[0].baselines}, []
    for run, own in zip(runs, found, strict=True):
        frozen = run.frozen.described_as(with_coverage(run.frozen.kinds[0], own))
        model = Model(frozen.content)
        notes = (*run.summary.notes, *_tried_alone(frozen.kinds[0], present))
        summary = structs.replace(run.summary, size=model.size, notes=notes)
        covered.append(replace(run, frozen=frozen, model=model, summary=summary))
    return covered


def _tried_alone(kind: Kind, present: Collection[str]) -> Iterator[str]:
    lacking = (name for name, own in kind.baselines.items() for e in own.witnesses if e.source not in present)
    if names := listing(dict.fromkeys(lacking)):
        yield (
            f"The links of {names} are kept, but could not be tried, since the rows lack their witnesses. "
            "So simulated tampering is missed that the gateway may catch. Give the whole log to try them."
        )


def _links(
    runs: Sequence[Run], rows: Sequence[Rows], plan: Plan | None, old: dict[str, Learned]
) -> dict[str, Learned]:
    site, settings = _series(runs, rows, plan), runs[0].settings
    stay = {name: own for name, own in old.items() if not {e.source for e in own.witnesses} <= site.keys()}
    zone = (plan and plan.timezone) or next(
        filter(None, map(_zone, (run.frozen.kinds[0] for run in runs))), None
    )
    new = learn_site(
        site, site.keys() - stay.keys(), zone, settings.budget.false_alerts_per_day, settings.seed
    )
    return old | {name: own for name, own in new.items() if own.links}


def _zone(kind: Kind) -> str | None:
    return kind.context.timezone if kind.context else None


def _series(runs: Sequence[Run], rows: Sequence[Rows], plan: Plan | None) -> dict[str, Series]:
    routes = (route for route in (plan.routes if plan else ()) if route.lead and not route.command)
    leads = {source: route.lead for route in routes for _, source in route.topics}
    return site_series(((run.frozen.kinds[0], own) for run, own in zip(runs, rows, strict=True)), leads)


def _joined(dataset: Dataset) -> Rows:
    """Commands are so few that the held-out rows are needed too."""
    train, test = dataset.train, dataset.test
    if test is None or train.times is None or test.times is None or train.source_names != test.source_names:
        return train
    return replace(
        train,
        values=np.vstack([train.values, test.values]),
        labels=np.r_[train.labels, test.labels],
        times=np.r_[train.times, test.times],
        sources=np.r_[train.streams, test.streams],
        vouched=None,
    )
