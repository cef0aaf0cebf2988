"""The ablation of the focal-lgbm paper, and its tables by family and by fault."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.pipeline import make_pipeline

from cps_edge.model.manifest import Class
from cps_train.data.rows import Dataset
from cps_train.estimators.columns import KeepColumns
from cps_train.estimators.mean_filler import MeanFiller
from cps_train.evaluation.figures import Figures
from cps_train.recipes.focal_lgbm import Options, booster, ciks_note, oversampler, select_features
from cps_train.recipes.options import read_options
from cps_train.recipes.sampling import thinned, thinning_notes
from cps_train.recipes.steps import fit_steps, transformed
from cps_train.recipes.task import Task
from cps_train.runs.fit import Run
from cps_train.studies.protocols import clean_split, fit_and_score, pooled, random_split
from cps_train.studies.tables import Line, Reproduction, Table, class_lines, data_note, overall_lines

PRESET = "power"
_ABLATION = {
    "LightGBM": (78.22, 77.78, 75.79, 76.62),
    "+ CIKS": (88.79, 88.37, 88.42, 88.39),
    "+ mRMR": (91.46, 90.97, 91.21, 91.09),
    "+ focal loss": (92.89, 93.45, 93.25, 93.35),
}
# Precision and F1.
_GROUPS: dict[str, tuple[float | None, ...]] = {
    "data injection": (93.85, 93.76),
    "remote trip": (94.66, 93.88),
    "relay setting change": (93.76, 93.21),
    "all attacks": (94.09, 93.61),
    "1": (88.14, 91.23),
    "2": (92.86, 96.30),
    "3": (90.91, 83.52),
    "4": (97.92, 96.91),
    "5": (100.00, 100.00),
    "6": (90.91, 93.02),
    "7": (77.78, 82.35),
    "8": (91.89, 93.15),
    "9": (97.50, 93.98),
    "10": (100.00, 100.00),
    "11": (100.00, 100.00),
    "12": (95.92, 93.07),
}
_SCENARIOS = 35
"""The paper's 37 classes, once the two kinds of maintenance count as normal."""


def reproduce(task: Task, dataset: Dataset, clean_run: Run) -> Reproduction:
    options = read_options(task, Options)
    ciks = oversampler(options, task.seed)
    everything = pooled(dataset)

    def trees(columns: Sequence[int], gamma: float) -> Any:
        return make_pipeline(KeepColumns(columns=columns), booster(options, task).set_params(gamma=gamma))

    task.progress("the paper's protocol: oversampling and selecting")
    _, filled = fit_steps([MeanFiller()], thinned(everything, options.max_rows, task.seed))
    _, balanced = fit_steps([ciks], filled)
    split = random_split(balanced, task.seed)
    chosen = select_features(split[0], balanced, options, task, oversample=False).columns
    every = range(len(task.fields))
    trials = [
        (trees(every, 0), *random_split(filled, task.seed)),
        (trees(every, 0), *split),
        (trees(chosen, 0), *split),
        (trees(chosen, options.gamma), *split),
    ]

    task.progress("the clean protocol: oversampling and selecting")
    train, test = clean_split(dataset)
    filler, train = fit_steps([MeanFiller()], thinned(train, options.max_rows, task.seed))
    test, grown = transformed(filler, test), fit_steps([ciks], train)[1]
    kept = select_features(train, grown, options, task, oversample=True).columns
    trials += [(trees(every, 0), train, test), (trees(every, 0), grown, test), (trees(kept, 0), grown, test)]

    task.progress("boosting for each step of the ablation")
    figures = Parallel()(delayed(fit_and_score)(*trial) for trial in trials)
    paper, clean = figures[:4], [*figures[4:], clean_run.summary.evaluation.figures]
    steps = zip(_ABLATION, _ABLATION.values(), paper, clean, strict=True)
    tables = [
        Table("Ablation (Table 2)", [line for step in steps for line in overall_lines(*step)]),
        *_group_tables(everything.classes, paper[-1], clean[-1]),
    ]
    same = len(everything.classes) == _SCENARIOS and len(everything) > 70_000
    notes = [
        data_note(same, "the fifteen 37-class power system files", len(everything), len(everything.classes)),
        "Paper's protocol: CIKS and mRMR on all rows, then a random 70:30 split. From the second step on, "
        "its test rows include synthetic ones.",
        *thinning_notes(filled, everything),
        ciks_note(filled, balanced),
        f"mRMR keeps {len(chosen)} of {len(task.fields)} fields.",
    ]
    return Reproduction(same, notes, [table for table in tables if table.lines])


def _group_tables(classes: Sequence[Class], paper: Figures, clean: Figures) -> list[Table]:
    def lines(subject: str, key: str, chosen: Sequence[bool]) -> list[Line]:
        published = dict(zip(("precision", "F1"), _GROUPS.get(key, (None, None)), strict=True))
        return (
            class_lines(subject, np.flatnonzero(chosen).tolist(), published, paper, clean)
            if any(chosen)
            else []
        )

    groups = []
    for family in dict.fromkeys(each.family for each in classes if each.family):
        groups += lines(family, family, [each.family == family for each in classes])
    for kind in ("attack", "fault"):
        groups += lines(f"all {kind}s", f"all {kind}s", [each.kind == kind for each in classes])
    located = []
    for one in classes:
        if one.location:
            located += lines(
                f"{one.name}: {one.kind} at {one.location}", one.name, [each is one for each in classes]
            )
    return [Table("Families (Table 3)", groups), Table("Locations (Table 4)", located)]
