import numpy as np
import pytest

from cps_train.estimators.box_plot import BoxPlotDiscretiser
from cps_train.estimators.columns import DropConstant
from cps_train.estimators.oversampler import common_size
from cps_train.estimators.smote import Smote
from cps_train.estimators.swarm import swarm


def test_constant_columns_are_found_despite_rounding_and_gaps():
    columns = [
        [0.2, 0.1 + 0.1, 0.6 - 0.4],
        [np.nan] * 3,
        [5, np.inf, 5],
        [1e-30, 2e-30, 1e-30],
        [1e9, 1e9 + 1, 1e9],
    ]
    assert DropConstant().fit(np.transpose(columns)).selected_.tolist() == [3, 4]


def test_box_plot_marks_what_lies_beyond_the_fences():
    # Quartiles 3 and 7, so the fences are at -3 and 13.
    fitted = BoxPlotDiscretiser(columns=[0]).fit(np.arange(1, 10).repeat(2).reshape(9, 2))
    mapped = fitted.transform([[-3.01, 50], [-3, 50], [13, 50], [13.01, 50], [np.nan, 50], [np.inf, 50]])
    assert mapped.T.tolist() == [[1, 0, 0, 1, 0, 1], [50] * 6]


def test_box_plot_rule_takes_wild_columns_and_spares_signals_about_zero():
    random = np.random.default_rng(0)
    wild = np.r_[random.normal(5, 1, 995), [-7e37] * 5]
    rare_flag = random.random(1000) < 0.05
    calm = [
        random.normal(size=1000),
        np.sin(np.arange(1000)),
        random.laplace(size=1000),
        random.normal(9, 1, 1000),
    ]
    assert BoxPlotDiscretiser().fit(np.column_stack([wild, rare_flag, *calm])).columns_.tolist() == [0, 1]


def test_common_size_is_close_to_the_papers():
    attacks = np.array([2763, 15466, 782, 7637, 573, 1837, 6805])
    # The paper raises six classes to 7,637, which overshoots the normal count by 132.
    assert common_size(attacks, 61156 - attacks.sum()) == 7610


def test_smote_raises_attacks_to_the_normal_count_and_leaves_large_classes():
    labels = np.repeat([0, 1, 2, 3], [100, 50, 5, 1])
    values = np.random.default_rng(0).normal(size=(len(labels), 2))
    grown, grown_labels = Smote(together=True, random_state=0).fit_resample(values, labels)
    assert np.bincount(grown_labels).tolist() == [100, 50, 25, 25]
    assert (grown[: len(values)] == values).all()
    assert (grown[grown_labels == 3] == values[-1]).all()


def test_smote_draws_between_near_neighbours_only():
    values = np.r_[np.zeros(200), 1, 2, 101, 102][:, None]
    grown, _ = Smote(together=True, k_neighbors=1, random_state=0).fit_resample(
        values, np.repeat([0, 1], [200, 4])
    )
    new = grown[204:, 0]
    assert set(np.floor(new)) == {1, 101}
    assert len(set(new)) == 196


@pytest.mark.parametrize("seed", range(3))
def test_swarm_finds_a_peak_inside_its_box(seed):
    steps = swarm(
        lambda at: -np.square(at - [2, -30]).sum(),
        np.full(2, -5),
        np.full(2, 5),
        iterations=60,
        patience=60,
        seed=seed,
    )
    assert list(steps)[-1][0] == pytest.approx([2, -5], abs=0.01)


def test_swarm_stops_on_a_plateau():
    assert len(list(swarm(lambda _: 1.0, np.zeros(2), np.ones(2), iterations=50, patience=3))) == 4
