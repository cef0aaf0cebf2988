import numpy as np
import pytest

from cps_train.data.rows import Rows
from cps_train.data.split import row_groups, split_rows


def test_rows_are_identical_when_their_values_and_their_gaps_are():
    values = np.array([[1, np.nan], [2, 0.0], [1, np.nan], [np.nan, 1], [2, -0.0]])
    assert row_groups(values).tolist() == [0, 1, 0, 2, 1]


def test_with_a_clock_the_latest_rows_are_held_out_and_no_instant_is_cut():
    rows = Rows(np.zeros((8, 1)), np.zeros(8, dtype=int), (), np.array([1.0, 2, 3, 4, 5, 6, 6, 7]))
    assert split_rows(rows, 0.25, 0)[1].tolist() == [5, 6, 7]
    assert split_rows(rows, 0, 0)[1].tolist() == []


def test_without_a_clock_each_class_gives_its_share_by_the_seed():
    rows = Rows(np.arange(1000.0)[:, None], np.repeat([0, 1, 2], [900, 96, 4]), ())
    held = split_rows(rows, 0.25, 1)[1]
    assert np.bincount(rows.labels[held]).tolist() == [225, 24, 1]
    assert held.tolist() == split_rows(rows, 0.25, 1)[1].tolist() != split_rows(rows, 0.25, 2)[1].tolist()


def test_one_huge_group_of_repeats_stays_in_training():
    rows = Rows(np.r_[np.zeros(600), 1:401][:, None], np.zeros(1000, dtype=int), ())
    assert {len(split_rows(rows, 0.25, seed)[1]) for seed in range(10)} == {250}


@pytest.mark.parametrize("seed", range(40))
def test_identical_rows_stay_together_and_every_class_keeps_some(seed):
    random = np.random.default_rng(seed)
    count = random.integers(1, 60)
    rows = Rows(random.integers(4, size=(count, 2)) * 1.0, random.geometric(0.4, count), ())
    kept, held = split_rows(rows, random.uniform(0.1, 0.9), seed)
    assert sorted([*kept, *held]) == list(range(count))
    assert not set(map(tuple, rows.values[kept])) & set(map(tuple, rows.values[held]))
    assert set(rows.labels[kept]) == set(rows.labels)
