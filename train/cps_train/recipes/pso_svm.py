"""pso-svm: box-plot discretiser, scaling, SMOTE, PCA, and an RBF SVM tuned by a particle swarm."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import replace
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from cps_edge.errors import UserError
from cps_train.data.rows import Rows
from cps_train.estimators.box_plot import BoxPlotDiscretiser
from cps_train.estimators.columns import KeepColumns
from cps_train.estimators.mean_filler import MeanFiller
from cps_train.estimators.pairwise_svm import PairwiseSvm
from cps_train.estimators.smote import Smote
from cps_train.evaluation.charts import Bars, Chart
from cps_train.recipes.balance import balance_chart
from cps_train.recipes.options import RowCount, positions, read_options
from cps_train.recipes.sampling import thinned, thinning_notes, varying_columns
from cps_train.recipes.steps import Steps, fit_steps
from cps_train.recipes.svm_fit import fit_svm
from cps_train.recipes.svm_search import Search, SvmOptions
from cps_train.recipes.task import Fitted, Task

_MOST_CLASSES = 50


class Options(SvmOptions, frozen=True):
    discretise: tuple[str, ...] | None = None
    variance: Annotated[float, Meta(gt=0, lt=1)] = 0.999
    max_rows: RowCount = 12_000


def fit(task: Task) -> Fitted:
    options = read_options(task, Options)
    if len(task.rows.classes) > _MOST_CLASSES:
        raise UserError(
            f"pso-svm fits an SVM for each pair of classes and takes up to {_MOST_CLASSES}, not "
            f"{len(task.rows.classes)}; merge classes or choose another recipe"
        )
    steps = [Smote(together=True, random_state=task.seed), *projection_steps(options)]

    def scaled(options: Options) -> tuple[Steps, Rows, Search]:
        front, rows = fit_steps(scaling_steps(task, options), task.rows)
        rows = thinned(rows, options.max_rows, task.seed)
        return front, rows, Search(steps, rows, options, task)

    front, rows, search = scaled(options)
    names = [task.fields[index].name for index in front[0].selected_]
    fenced = ", ".join(names[index] for index in front[1].columns_)
    box_plot_note = f"Discretised by box plot: {fenced or 'no field'}."
    # The rule also takes a field that is mostly zero, though its size may be what tells the classes apart.
    if fenced and options.discretise is None:
        unfenced = scaled(replace(options, discretise=()))
        if unfenced[-1].clearly_beats(search):
            front, rows, search = unfenced
            box_plot_note = f"Not discretised, since that validated clearly worse: {fenced}."
    kernel = search.run()
    svm = PairwiseSvm(C=kernel.C, gamma=kernel.gamma)
    fitted = fit_svm(front, steps, svm, rows, task, compact=options.compact)

    dropped = [field.name for field in task.fields if field.name not in names]
    pca = fitted.pipeline["pca"]
    notes = (
        f"Dropped as constant: {', '.join(dropped) or 'no field'}.",
        box_plot_note,
        *thinning_notes(rows, task.rows),
        f"SMOTE added {len(fitted.trained_on) - len(rows):,} rows.",
        f"PCA keeps {pca.n_components_} of {len(names)} components.",
        kernel.note,
        fitted.note,
    )
    charts: tuple[Chart, ...] = (
        *kernel.charts,
        _pareto_chart(pca, names),
        balance_chart("SMOTE", rows, fitted.trained_on),
    )
    return Fitted(fitted.pipeline, notes, charts)


def scaling_steps(task: Task, options: Options) -> Steps:
    """The steps that need no labels."""
    kept = varying_columns(task.rows).tolist()
    discretised = None
    if options.discretise is not None:
        chosen = positions(options.discretise, task.fields, "discretise")
        discretised = [kept.index(column) for column in chosen if column in kept]
    # Clipped, because far from all its vectors an RBF SVM gives one fixed answer, which may be "normal".
    return [
        KeepColumns(columns=kept),
        BoxPlotDiscretiser(columns=discretised),
        MeanFiller(),
        MinMaxScaler(clip=True),
    ]


def projection_steps(options: Options) -> Steps:
    return [StandardScaler(), PCA(options.variance, svd_solver="full")]


def _pareto_chart(pca: Any, names: list[str]) -> Bars:
    shares = pca.explained_variance_ratio_ @ np.abs(pca.components_)
    order = np.argsort(-shares, kind="stable")
    series = {"share": np.nan_to_num(100 * shares[order] / shares.sum()).tolist()}
    title = "Fields that make up the principal components"
    return Bars(title, "% of loadings, weighted by variance", [names[i] for i in order], series, pareto=True)
