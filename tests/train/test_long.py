import numpy as np
import pandas as pd
import pytest

from cps_edge.errors import UserError
from cps_train.data.pivot import widen


def widened(lines, *extra, **options):
    frame = pd.DataFrame(lines, columns=["time", "tag", "value", *extra])
    return widen(frame, time="time", tag="tag", value="value", **options)


def test_a_melted_table_comes_back_whatever_the_order_of_its_lines():
    wide = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=list("abc"))
    wide.insert(0, "time", 1e9 + np.arange(50) / 10)
    lines = wide.melt("time").sample(frac=1, random_state=0).to_numpy().tolist()
    pd.testing.assert_frame_equal(widened(lines), wide)


def test_changes_are_held_and_tags_polled_a_moment_apart_share_a_row():
    lines = [(0.0, "a", 1), (0.1, "b", 1), (60.0, "a", 2), (9e4, "a", 3), (9e4 + 0.1, "b", 3)]
    assert widened(lines).to_numpy().tolist() == [[0.1, 1, 1], [60, 2, 1], [9e4 + 0.1, 3, 3]]


def test_sources_are_held_apart_and_other_columns_come_from_a_rows_last_line():
    lines = [(0.0, "a", 1, "p", "ok"), (0.0, "b", 2, "q", "ok"), (5.0, "a", 3, "p", "attack")]
    wide = widened(lines, "unit", "state", source="unit").fillna(-1)
    assert wide.to_numpy().tolist() == [
        [0, "p", "ok", 1, -1],
        [0, "q", "ok", -1, 2],
        [5, "p", "attack", 3, -1],
    ]


def test_the_rows_before_a_slow_tag_first_appears_are_left_out():
    wide = widened([(float(second), "fast", second) for second in range(100)] + [(5.0, "slow", 7)])
    assert wide["fast"].tolist() == list(range(5, 100))
    assert wide["slow"].eq(7).all()


def test_a_tag_may_not_share_its_name_with_a_column():
    with pytest.raises(UserError, match="both a tag and a column"):
        widened([(0.0, "time", 1)])
