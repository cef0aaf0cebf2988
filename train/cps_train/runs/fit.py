"""From a data set to a checked model and its figures."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, convert, field
from msgspec.structs import asdict, replace

from cps_edge import __version__
from cps_edge.arrays import Indices
from cps_edge.errors import UserError
from cps_edge.model.manifest import FORMAT, Manifest, Provenance
from cps_edge.model.session import Model
from cps_export.freeze import Frozen, freeze, with_manifest
from cps_train.data.rows import Dataset, Rows
from cps_train.data.split import split_rows
from cps_train.evaluation.alerting import mean_interval
from cps_train.evaluation.assess import acceptable, assess, feature_rows
from cps_train.evaluation.summary import Summary
from cps_train.recipes import RECIPES, load_recipe
from cps_train.recipes.task import Budget, Fitted, Task

Progress = Callable[[str], None]
HOLDOUT = 0.25
_PROBED_ROWS = 20_000


class Settings(Struct, frozen=True):
    recipe: str = "auto"
    seed: int = 0
    budget: Budget = field(default_factory=Budget)
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, manifest: Manifest) -> "Settings":
        made = manifest.provenance
        if made.recipe not in RECIPES:
            raise UserError(
                f"the model came from {made.recipe!r}, which is not a recipe, so it cannot be refitted"
            )
        return cls(made.recipe, made.seed, convert(made.budget, Budget), made.options)


@dataclass(frozen=True)
class Run:
    settings: Settings
    dataset: Dataset
    frozen: Frozen
    model: Model
    summary: Summary


def fit_run(dataset: Dataset, settings: Settings, progress: Progress = lambda _: None) -> Run:
    started = time.perf_counter()
    fitted, frozen = fit_model(dataset, dataset.train, settings, progress)
    seconds = time.perf_counter() - started
    if dataset.test is not None:
        scored_on, scored, test = "test", frozen, dataset.test
    else:
        progress("fitting again without the validation rows")
        kept, held = split_rows(dataset.train, HOLDOUT, settings.seed)
        if not len(held):
            raise UserError("no rows can be held out to test on: they are too few, or all have the same time")
        scored_on, test = "validation", dataset.train.take(held)
        scored = fit_model(dataset, _with_every_class(dataset.train, kept), settings, progress)[1]
    progress(f"scoring the {scored_on} rows")
    model = Model(scored.content)
    evaluation = assess(model, test, costs=dataset.costs)

    manifest = Model(frozen.content).manifest
    known = len(manifest.classes)
    confusion = tuple(tuple(row[:known]) for row in evaluation.figures.confusion[:known])
    manifest = replace(
        manifest, provenance=replace(manifest.provenance, scored_on=scored_on, confusion=confusion)
    )
    frozen = Frozen(with_manifest(frozen.content, manifest), frozen.probes)
    model = frozen.verify()
    if model.size > settings.budget.max_size:
        raise UserError(
            f"the model takes {model.size / 1000:,.0f} kB, over the limit of "
            f"{settings.budget.max_size / 1000:,.0f} kB; raise --max-size, or --drop columns"
        )
    counts = np.bincount(dataset.train.labels, minlength=known)
    summary = Summary(
        scored_on=scored_on,
        split=dataset.split,
        training_rows={each.name: int(count) for each, count in zip(manifest.classes, counts, strict=True)},
        evaluation=evaluation,
        findings=dataset.findings,
        notes=fitted.notes,
        suspects=fitted.suspects,
        charts=fitted.charts,
        size=model.size,
        fit_seconds=seconds,
        row_microseconds=_row_microseconds(model, frozen),
    )
    return Run(settings, dataset, frozen, model, summary)


def fit_model(dataset: Dataset, rows: Rows, settings: Settings, progress: Progress) -> tuple[Fitted, Frozen]:
    if len(rows.classes) == 1 and settings.recipe != "auto":
        raise UserError(f"{settings.recipe} needs labelled attacks; `auto` can learn from normal rows alone")
    task = Task(
        rows, dataset.fields, settings.seed, settings.budget, dataset.costs, settings.options, progress
    )
    fitted = load_recipe(settings.recipe)(task)
    progress("converting to ONNX")
    digest = hashlib.sha256(np.nan_to_num(rows.values + 0.0, nan=np.inf).tobytes() + rows.labels.tobytes())
    manifest = Manifest(
        format=FORMAT,
        fields=dataset.fields,
        classes=rows.classes,
        time_field=dataset.time_field,
        source_field=dataset.source_field,
        interval=mean_interval(rows),
        context=fitted.context,
        checks=fitted.checks,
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
    probed = dataset.test.take(acceptable(manifest, dataset.test)) if dataset.test else None
    probed = probed if probed and (probed.times is None) == (rows.times is None) else rows
    step = 1 if manifest.context else 1 + len(probed) // _PROBED_ROWS
    features = feature_rows(manifest, probed.take(slice(None, step * _PROBED_ROWS, step)))
    return fitted, freeze(fitted.classifier, manifest, features, fitted.normal)


def _with_every_class(rows: Rows, kept: Indices) -> Rows:
    """A class that only the validation rows have lends its first row, since recipes expect every class."""
    firsts = np.unique(rows.labels, return_index=True)[1]
    return rows.take(np.union1d(kept, firsts[~np.isin(rows.labels[firsts], rows.labels[kept])]))


def _row_microseconds(model: Model, frozen: Frozen) -> float:
    rows = next(iter(frozen.probes.values())).rows
    started = time.thread_time()
    model.run(rows)
    return (time.thread_time() - started) / len(rows) * 1e6
