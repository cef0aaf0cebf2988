"""From one kind's data set to a checked model and its figures."""

import dataclasses
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, convert, field
from msgspec.structs import asdict, replace

from cps_edge import __version__
from cps_edge.arrays import Indices
from cps_edge.detect.context import Context
from cps_edge.detect.scores import CLEARING_RECORDS
from cps_edge.errors import UserError
from cps_edge.model.manifest import Kind, Provenance
from cps_edge.model.session import Model
from cps_export.freeze import Frozen, freeze
from cps_train.data.knowledge import stored_knowledge
from cps_train.data.rows import Dataset, Rows
from cps_train.data.split import split_rows
from cps_train.evaluation.assess import evaluate
from cps_train.evaluation.judging import Judged, judge_rows, whole_rows
from cps_train.evaluation.streams import with_context
from cps_train.evaluation.summary import Summary
from cps_train.recipes import RECIPES, load_recipe
from cps_train.recipes.auto.roles import describe_failures, with_roles
from cps_train.recipes.baselines import describe_sources
from cps_train.recipes.task import Budget, Fitted, Task
from cps_train.runs.timing import row_microseconds

Progress = Callable[[str], None]
HOLDOUT = 0.25
_PROBED_ROWS = 20_000
_BYTES_A_FIELD, _BYTES_A_BASELINE_FIELD = 5000, 1500


class Settings(Struct, frozen=True):
    recipe: str = "auto"
    seed: int = 0
    budget: Budget = field(default_factory=Budget)
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, kind: Kind) -> "Settings":
        made = kind.provenance
        if made.recipe not in RECIPES:
            raise UserError(
                f"the model came from {made.recipe!r}, which is not a recipe, so it cannot be refitted"
            )
        return cls(made.recipe, made.seed, convert(made.budget, Budget), made.options)


class Share(NamedTuple):
    """One kind's part of a site's budget."""

    alerts: float = 1.0
    size: float = 1.0


_WHOLE = Share()


def size_allowance(fields: int, sources: int) -> int:
    """Bytes for the checks on so many fields, and for so many sources' baselines."""
    return fields * (_BYTES_A_FIELD + _BYTES_A_BASELINE_FIELD * sources)


def check_size(model: Model, limit: int) -> None:
    if model.size > limit:
        raise UserError(
            f"the model takes {model.size / 1000:,.0f} kB, over the limit of {limit / 1000:,.0f} kB; "
            "raise --max-size, or --drop columns"
        )


@dataclass(frozen=True)
class Run:
    settings: Settings
    dataset: Dataset
    frozen: Frozen
    model: Model
    summary: Summary
    judged: Judged
    scored: Frozen
    """The model that was judged, and the rows that it was fitted on."""
    scored_train: Rows


def fit_run(
    dataset: Dataset, settings: Settings, progress: Progress = lambda _: None, share: Share = _WHOLE
) -> Run:
    load_recipe(settings.recipe)  # Importing its libraries is no part of the time to fit.
    started = time.perf_counter()
    fitted, frozen = fit_model(dataset, dataset.train, settings, progress, share)
    seconds = time.perf_counter() - started
    if dataset.test is not None:
        scored_on, scored, test, rows = "test", frozen, dataset.test, dataset.train
    else:
        progress("fitting again without the validation rows")
        kept, held = split_rows(dataset.train, HOLDOUT, settings.seed)
        if not len(held):
            raise UserError("no rows can be held out to test on: they are too few, or all have the same time")
        scored_on, test = "validation", dataset.train.take(held)
        rows = _with_every_class(dataset.train, kept)
        scored = fit_model(dataset, rows, settings, progress, share)[1]
    progress(f"scoring the {scored_on} rows")
    judged = judge_rows(Model(scored.content), test)
    evaluation = evaluate([judged], costs=dataset.costs)

    known = len(dataset.train.classes)
    confusion = tuple(tuple(row[:known]) for row in evaluation.figures.confusion[:known])
    kind = frozen.kinds[0]
    frozen = frozen.described_as(
        replace(kind, provenance=replace(kind.provenance, scored_on=scored_on, confusion=confusion))
    )
    model = frozen.verify()
    allowance = size_allowance(len(kind.fields), len(kind.baselines))
    check_size(model, settings.budget.max_size + allowance * settings.budget.grows)
    counts = np.bincount(dataset.train.labels, minlength=known)
    summary = Summary(
        scored_on=scored_on,
        split=dataset.split,
        training_rows={each.name: int(count) for each, count in zip(kind.classes, counts, strict=True)},
        evaluation=evaluation,
        findings=dataset.findings,
        notes=fitted.notes,
        suspects=fitted.suspects,
        charts=fitted.charts,
        size=model.size,
        fit_seconds=seconds,
        row_microseconds=row_microseconds(model, next(iter(frozen.probes[0].values())).rows),
    )
    return Run(settings, dataset, frozen, model, summary, judged, scored, rows)


def fit_model(
    dataset: Dataset, rows: Rows, settings: Settings, progress: Progress, share: Share = _WHOLE
) -> tuple[Fitted, Frozen]:
    if len(rows.classes) == 1 and settings.recipe != "auto":
        raise UserError(f"{settings.recipe} needs labelled attacks; `auto` can learn from normal rows alone")
    fields, knowledge, notes = dataset.fields, stored_knowledge(dataset.config), []
    if settings.recipe == "auto":
        fields, readable = with_roles(fields, rows, knowledge)
        notes, rows = describe_failures(fields, rows), readable
    default, baselines = describe_sources(rows, fields)
    budget, allowance = settings.budget, size_allowance(len(dataset.fields), len(baselines))
    budget = replace(
        budget,
        max_size=max(budget.max_size, allowance) if budget.grows else int(budget.max_size * share.size),
        false_alerts_per_day=budget.false_alerts_per_day * share.alerts,
    )
    fitted = load_recipe(settings.recipe)(
        Task(
            *(rows, fields, settings.seed, budget, dataset.costs, settings.options, progress),
            *(default, baselines, knowledge, dataset.timezone, settings.budget.false_alerts_per_day),
        )
    )
    fitted = dataclasses.replace(fitted, notes=(*fitted.notes, *notes))
    if knowledge and not fitted.checks:
        raise UserError(
            "the config's [[fields]] would do nothing: they need the recipe `auto` and enough normal rows"
        )
    progress("converting to ONNX")
    default, baselines = (
        fitted.default or default,
        dict(baselines if fitted.baselines is None else fitted.baselines),
    )
    if dataset.members:
        baselines = {name: baselines.get(name, default) for name in dataset.members}
    digest = hashlib.sha256(np.nan_to_num(rows.values + 0.0, nan=np.inf).tobytes() + rows.labels.tobytes())
    kind = Kind(
        name=dataset.name,
        fields=fields,
        classes=rows.classes,
        time_field=dataset.time_field,
        source_field=dataset.source_field,
        baselines=baselines,
        default=default,
        context=fitted.context,
        checks=fitted.checks,
        clearing=CLEARING_RECORDS,
        decision=fitted.decision,
        alerts=fitted.alerts,
        provenance=Provenance(
            recipe=settings.recipe,
            version=__version__,
            seed=settings.seed,
            rows=len(rows),
            digest=digest.hexdigest()[:16],
            config=dataset.config,
            budget=asdict(settings.budget),
            options=settings.options,
        ),
    )
    probed = dataset.test.take(whole_rows(kind.fields, dataset.test)) if dataset.test else None
    probed = probed if probed and (probed.times is None) == (rows.times is None) else rows
    step = 1 if kind.context else 1 + len(probed) // _PROBED_ROWS
    probed = probed.take(slice(None, step * _PROBED_ROWS, step))
    features = probed.values
    if kind.context:
        features = with_context(probed, Context(kind.context, kind.fields), default, baselines)
    return fitted, freeze(fitted.classifier, kind, features, fitted.normal)


def _with_every_class(rows: Rows, kept: Indices) -> Rows:
    """A class that only the validation rows have lends its first row, since recipes expect every class."""
    firsts = np.unique(rows.labels, return_index=True)[1]
    return rows.take(np.union1d(kept, firsts[~np.isin(rows.labels[firsts], rows.labels[kept])]))
