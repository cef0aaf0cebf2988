import lightgbm
import numpy as np
import pytest

from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Field, Kind, Provenance
from cps_export.fields import describe_fields
from cps_export.freeze import freeze
from cps_export.stages import Softmax
from cps_export.trees import BYTES_PER_LEAF, Trees


def fitted(classes, seed, **parameters):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(1500, 4)) * [1, 1e-3, 1e9, 1]
    rows[random.random(1500) < 0.3, 3] = 0
    labels = np.abs(3 * rows[:, 0] + 1e3 * rows[:, 1] + rows[:, 3]).astype(int) % classes
    rows[random.random(1500) < 0.2, 1] = np.nan
    classifier = lightgbm.LGBMClassifier(n_estimators=15, n_jobs=1, verbose=-1, **parameters).fit(
        rows, labels
    )
    classifier.stages = lambda: [Trees(classifier.booster_), Softmax()]
    kind = Kind(
        fields=tuple(Field(name, required=False) for name in "abcd"),
        classes=(Class("0", "normal"), *(Class(str(label), "attack") for label in range(1, classes))),
        provenance=Provenance("test", "0"),
    )
    return classifier, kind, rows


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 5])
def test_trees_are_exact_on_thresholds_and_missing_values(classes, seed):
    frozen = freeze(*fitted(classes, seed))
    model = frozen.verify()
    assert len(frozen.probes[0]) == 4
    for probes in frozen.probes[0].values():
        np.testing.assert_allclose(
            model.run(probes.rows)["probabilities"], probes.outputs["probabilities"], atol=1e-12
        )


def test_trees_that_never_split_are_exported():
    classifier, kind, rows = fitted(3, 0, min_split_gain=1e9)
    probabilities = freeze(classifier, kind, rows).verify().run(rows)["probabilities"]
    np.testing.assert_allclose(probabilities, classifier.predict_proba(rows))


def test_trees_that_split_alike_are_exported_as_one():
    classifier, kind, rows = fitted(3, 0, num_leaves=2, learning_rate=0.01)
    assert len(Trees(classifier.booster_)._lists["tree_roots"]) < classifier.booster_.num_trees() / 2
    probabilities = freeze(classifier, kind, rows).verify().run(rows)["probabilities"]
    np.testing.assert_allclose(probabilities, classifier.predict_proba(rows), atol=1e-12)


def test_the_probes_catch_thresholds_narrowed_to_float32(tmp_path):
    """This is what the stock converter does, and real rows alone do not show it."""
    classifier, kind, rows = fitted(3, 0)
    trees = Trees(classifier.booster_)
    trees._splits = np.float32(trees._splits).tolist()
    classifier.stages = lambda: [trees, Softmax()]
    with pytest.raises(UserError, match="rows on and beside thresholds"):
        freeze(classifier, kind, rows).write(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_the_size_estimate_is_an_upper_bound():
    classifier, kind, rows = fitted(5, 0)
    leaves = sum(tree["num_leaves"] for tree in classifier.booster_.dump_model()["tree_info"])
    assert 25 * leaves < len(freeze(classifier, kind, rows).content) < BYTES_PER_LEAF * leaves + 4000


def test_a_fields_normal_range_leaves_out_attacks_and_failed_readings():
    values = np.r_[np.linspace(2, 4, 1001).round(2), 1e30, 9, np.nan][:, None]
    (field,) = describe_fields([Field("level")], values, values[:, 0] != 9)
    assert (field.low, field.typical, field.high, field.step, field.required) == (2, 3, 4, 0.01, False)


def test_no_branch_has_one_number_on_both_sides():
    """onnxruntime 1.21, which Debian 13 has, would take it for a leaf."""
    classifier, kind, rows = fitted(5, 2, num_leaves=3)
    lists = Trees(classifier.booster_)._lists
    assert not np.equal(lists["nodes_truenodeids"], lists["nodes_falsenodeids"]).any()
    freeze(classifier, kind, rows).verify()
