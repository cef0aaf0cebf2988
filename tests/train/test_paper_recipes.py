from dataclasses import replace

import numpy as np
import pytest

from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Field
from cps_export.fields import describe_fields
from cps_train.data.config import Config, read_preset
from cps_train.data.load import load_dataset
from cps_train.data.rows import Dataset, Rows
from cps_train.evaluation.charts import Branch
from cps_train.recipes.sampling import folds, sampled, thinned, with_drift
from cps_train.recipes.task import Budget
from cps_train.runs.fit import Settings, fit_run

SMALL_SWARM = {"particles": 3, "iterations": 2}
QUICK = {"pso-svm": SMALL_SWARM, "bdt-svm": SMALL_SWARM | {"features_each": 3}, "focal-lgbm": {"rounds": 15}}
every_recipe = pytest.mark.parametrize("recipe", QUICK)


def rows_of(counts, width=3, noise=0.15, seed=0):
    """Classes one step apart along every column."""
    labels = np.repeat(np.arange(len(counts)), counts)
    values = labels[:, None] + np.random.default_rng(seed).normal(0, noise, (len(labels), width))
    attacks = (Class(f"attack {number}", "attack") for number in range(1, len(counts)))
    return Rows(values, labels, (Class("normal", "normal"), *attacks))


def fit(recipe, train, test=None, options=None, vocabulary=None, max_size=1_000_000):
    names = [Field(f"f{index}", None if index else vocabulary) for index in range(train.values.shape[1])]
    dataset = Dataset(describe_fields(names, train.values, train.labels == 0), train, test or train, "")
    return fit_run(dataset, Settings(recipe, 0, Budget(max_size), QUICK[recipe] | (options or {})))


def accuracy(run):
    return run.summary.evaluation.figures.accuracy


@every_recipe
@pytest.mark.parametrize(
    ("counts", "width"),
    [((80, 30), 3), ((60, 40, 40, 40), 1), ((80, 1, 2, 3, 5), 3)],
    ids=["two classes", "one feature", "tiny classes"],
)
def test_learns_awkward_tables(recipe, counts, width):
    assert accuracy(fit(recipe, rows_of(counts, width), rows_of(counts, width, seed=1))) > 0.9


@every_recipe
@pytest.mark.parametrize("counts", [(1, 1), (2, 1, 1), (3, 3)])
def test_exports_a_handful_of_rows(recipe, counts):
    assert len(fit(recipe, rows_of(counts)).model.manifest.kind.classes) == len(counts)


@every_recipe
def test_takes_text_gaps_and_infinities(recipe):
    def spoilt(seed):
        rows, random = rows_of((120, 60, 40), width=6, seed=seed), np.random.default_rng(seed)
        rows.values[:, 0] = rows.labels % 2
        rows.values[:, 4] = 7
        rows.values[:, 5] = np.nan
        for gap in (np.nan, float(np.finfo(np.float32).max)):
            rows.values[random.integers(220, size=10), random.integers(1, 4, size=10)] = gap
        return rows

    assert accuracy(fit(recipe, spoilt(0), spoilt(1), vocabulary=("shut", "open"))) > 0.9


@every_recipe
def test_refuses_a_table_in_which_nothing_varies(recipe):
    rows = rows_of((9, 9))
    with pytest.raises(UserError, match="no field varies"):
        fit(recipe, replace(rows, values=rows.values * 0))


@every_recipe
@pytest.mark.parametrize("options", [{"colour": "red"}, {"max_rows": 0}])
def test_refuses_bad_options(recipe, options):
    with pytest.raises(UserError, match=r"in \[recipe\]: .*max_rows"):
        fit(recipe, rows_of((9, 9)), options=options)


@every_recipe
def test_says_when_it_fits_on_a_sample(recipe):
    run = fit(recipe, rows_of((900, 300)), options={"max_rows": 200})
    assert any("200 of the 1,200 rows" in note for note in run.summary.notes)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("pso-svm", {"C": 1, "sigma": 1, "compact": False}),
        ("bdt-svm", {"C": 1, "sigma": 0.3, "compact": False, "max_cuts": 8, "scaling": "bin-number"}),
        ("focal-lgbm", {"rounds": None, "features": 4}),
    ],
)
def test_shrinks_to_the_size_limit(recipe, options):
    rows = rows_of((600, 400, 400), width=8, noise=1.5)
    free = fit(recipe, rows, options=options)
    assert free.model.size > 20_000
    assert fit(recipe, rows, options=options, max_size=20_000).model.size <= 20_000


def test_svm_is_compacted_without_losing_accuracy():
    train, test = (rows_of((600, 300, 300), noise=0.6, seed=seed) for seed in (0, 1))
    full, small = (
        fit("pso-svm", train, test, {"C": 1, "sigma": 2, "compact": each}) for each in (False, True)
    )
    assert small.model.size < full.model.size / 1.5
    assert accuracy(small) == pytest.approx(accuracy(full), abs=0.005)


def test_discretised_fields_can_be_named():
    assert (
        "Discretised by box plot: f2."
        in fit("pso-svm", rows_of((40, 9)), options={"discretise": ["f2"]}).summary.notes
    )
    with pytest.raises(UserError, match="'f9', which is not among f0, f1, f2"):
        fit("pso-svm", rows_of((40, 9)), options={"discretise": ["f9"]})


def test_a_mostly_zero_field_stays_whole_where_its_size_tells_the_class():
    rows = rows_of((300, 30, 30), width=1)
    rows.values[rows.labels == 0] = 0
    run = fit("pso-svm", rows)
    assert "Not discretised, since that validated clearly worse: f0." in run.summary.notes
    assert accuracy(run) > 0.98


def test_bdt_svm_draws_its_tree():
    tree = fit("bdt-svm", rows_of((40,) * 4), options={"scaling": "bin-number"}).summary.charts[0]
    names = [("normal", "attack 1"), ("attack 3", "attack 2")]
    assert tree.root == Branch("SVM", tuple(Branch("SVM", tuple(map(Branch, pair))) for pair in names))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((8000, 1990, 10), [800, 190, 10]),
        ((2000, 7900, 100), [500, 400, 100]),
        ((99_700, 297, 3), [914, 83, 3]),
    ],
)
def test_a_sample_keeps_rare_classes_and_enough_normal_rows(counts, expected):
    assert np.bincount(thinned(rows_of(counts, width=1), 1000, 0).labels).tolist() == expected


def test_a_plain_sample_keeps_each_class_at_its_share():
    assert np.bincount(sampled(rows_of((8000, 1998, 2), width=1), 1000, 0).labels).tolist() == [799, 200, 1]


def test_folds_keep_identical_rows_together_and_every_class_in_training():
    rows = rows_of((60, 30, 1), width=1)
    for seen, unseen in folds(replace(rows, values=rows.values.round(1)), 0):
        assert set(seen.labels) == {0, 1, 2}
        assert not set(seen.values[:, 0]) & set(unseen.values[:, 0])


def test_drift_is_small_beside_both_the_value_and_the_deviation():
    rows = replace(
        rows_of((2, 2)), values=np.array([[1499, 0, 1], [1501, 20, 2], [1499, 20, 3], [1501, 1e6, 4]])
    )
    change = np.abs(with_drift(rows, [0, 1], 0).values[4:] - rows.values)
    assert (change[:3] <= [[0.05, 0, 0], [0.05, 1, 0], [0.05, 1, 0]]).all()
    assert change[1:, :2].all()


def test_pso_svm_on_gas_2014(real_data):
    dataset = load_dataset([real_data / "gas-2014/gas_10_percent.arff.xz"], Config(label="result"))
    run = fit_run(dataset, Settings("pso-svm", options=SMALL_SWARM))
    # X8, X12, X14 to X18 and X24; then X1, X11, X22, X23 and X25.
    assert run.summary.notes[:2] == (
        "Dropped as constant: command_length, comm_write_fun, crc_rate, cycletime, "
        "deadband, gain, rate, reset.",
        "Discretised by box plot: command_address, measurement, pump, solenoid, sub_function.",
    )
    assert accuracy(run) > 0.975
    assert run.model.size < 100_000


def test_bdt_svm_on_kdd99(real_data):
    train, test = real_data / "kdd99/kddcup.data_10_percent.gz", real_data / "kdd99/corrected.gz"
    dataset = load_dataset([train], read_preset("kdd99"), test=[test])
    run = fit_run(dataset, Settings("bdt-svm", options=SMALL_SWARM))
    assert run.summary.evaluation.figures.rows == 311_029
    assert accuracy(run) >= 0.91
