import tracemalloc
from itertools import pairwise
from math import nan

import numpy as np
import pytest

from cps_edge.detect.batch import in_waves
from cps_edge.detect.context import Context
from cps_edge.detect.features import FEATURES
from cps_edge.detect.seen import NEVER, REMEMBERED
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import Moments, Timeline
from cps_edge.model.manifest import Baseline, ContextFeature, ContextPlan, Field

NO_BASELINE = Baseline()
FIELDS = [Field("a", low=0, high=10), Field("b", low=0, high=10)]
EVERY_KIND = tuple(ContextFeature(kind, field, 2) for kind in FEATURES for field in range(4))


class Streams:
    """The past of a few sources, which are numbered from 1."""

    def __init__(self, features=EVERY_KIND, warmup=1, baseline=NO_BASELINE):
        plan = ContextPlan(Field("gap", low=0, high=5), features, 10, warmup, Field("repeat"))
        self.context, self.table = Context(plan, FIELDS), Table()
        self.timelines = {source: Timeline(baseline, plan) for source in (1, 2, 3)}
        for source in self.timelines:
            self.table.clear(source)

    def extend(self, time, row):
        return self.extend_all([(1, time, row)])[0].tolist()

    def extend_all(self, records):
        """Each is a source, a time and values."""
        moments = np.array([self.timelines[source].advance(at, at, True) for source, at, _ in records])
        sources, _, values = map(np.array, zip(*records, strict=True))
        order, features = sources.argsort(kind="stable"), np.empty((len(records), self.context.width))
        fresh = moments[order, Moments._fields.index("records")] == 1
        for batch in in_waves(sources[order].tolist(), fresh.tolist()):
            own = order[batch.positions]
            with np.errstate(all="ignore"):
                extended = self.context.extend(
                    self.table, batch, values[own] * 1.0, Moments(*moments[own].T[:, :, None])
                )
                self.context.withhold(extended)
            features[own] = extended.features
        return features


@pytest.mark.parametrize("seed", range(10))
def test_no_feature_depends_on_batches_or_on_other_sources(seed):
    random, count = np.random.default_rng(seed), 300
    times = random.choice([0, 1, 2, 15, 200], count, p=[0.1, 0.6, 0.25, 0.04, 0.01]).cumsum() * 1.0
    values = np.where(random.random((count, 2)) < 0.15, nan, random.integers(-2, 12, (count, 2)) / 2)
    records = list(zip(random.integers(1, 4, count).tolist(), times.tolist(), values, strict=True))
    paced = Baseline(interval=3, gaps=(0, 12))
    whole, streams = Streams(baseline=paced).extend_all(records), Streams(baseline=paced)
    cuts = sorted({0, count, *random.integers(count, size=random.choice([5, 300])).tolist()})
    np.testing.assert_array_equal(
        np.vstack([streams.extend_all(records[a:b]) for a, b in pairwise(cuts)]), whole
    )
    own = [at for at, (source, *_) in enumerate(records) if source == 2]
    np.testing.assert_array_equal(Streams(baseline=paced).extend_all([records[at] for at in own]), whole[own])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("last", [6, 6, 6, 4]),
        ("previous", [4, 4, 6, 6]),
        ("change", [2, 2, 0, -2]),
        ("rate", [1, 1, 0, nan]),
        ("mean", [5, 5, 5.5, 4.75]),
        ("deviation", [2, 2, 1, -1.5]),
        ("volatility", [2, 2, 1, 1.5]),
        ("since_change", [NEVER, NEVER, 4, 6]),
        ("since_seen", [NEVER, NEVER, 4, 8]),
        ("absence", [0, 1, 0, 0]),
        ("novelty", [0.75, 0.75, 0.375, 0.1875]),
    ],
)
def test_each_kind_gives_what_was_worked_by_hand(kind, expected):
    stream = Streams((ContextFeature(kind, 0, 2),))
    rows = [stream.extend(2.0 * step, [value, 0]) for step, value in enumerate([4, 6, nan, 6, 4])]
    np.testing.assert_array_equal([row[-1] for row in rows[1:]], expected)
    assert [row[2] for row in rows[1:]] == [2, 2, 2, 2]


@pytest.mark.parametrize("jump", [101, -11, 1e9])
def test_a_long_gap_or_another_file_is_a_fresh_start(jump):
    used, fresh = Streams(warmup=2), Streams(warmup=2)
    for step in range(20):
        used.extend(100.0 + step, [step, 1])
    for step in range(5):
        arguments = 119.0 + jump + step, [step % 2, 2]
        row = used.extend(*arguments)
        np.testing.assert_array_equal(row, fresh.extend(*arguments))
        assert np.isnan(row[2:]).all() == (step < 2)


def test_a_few_lost_records_cost_one_its_context():
    stream = Streams((ContextFeature("previous", 0),))
    previous = [stream.extend(time, [time, 0])[-1] for time in (0, 1, 2, 50, 51)]
    np.testing.assert_array_equal(previous, [nan, 0, 1, nan, 50])


def test_a_source_is_followed_at_its_own_pace_and_not_its_kinds():
    stream = Streams(baseline=Baseline(interval=600, gaps=(590, 900)))
    assert [stream.extend(600 * step, [1, 1])[2] for step in range(4)][1:] == [600] * 3


def test_a_repeat_is_of_the_whole_record():
    stream = Streams(())
    rows = [[1, 2], [1, 3], [2, 2], [1, 3.0], [1, nan], [1, float("nan")]]
    assert [stream.extend(time, row)[3] for time, row in enumerate(rows)][1:] == [0, 0, 1, 0, 1]


def test_one_wild_value_soon_leaves_the_average():
    stream = Streams((ContextFeature("mean", 0, 2),))
    means = [stream.extend(step, [value, 0])[-1] for step, value in enumerate([5, 3e38, *[5] * 10])]
    assert means[-1] == pytest.approx(5, abs=0.02)


def test_a_stream_of_ever_new_values_stops_growing():
    stream = Streams()

    def feed(steps):
        for start in steps[::100]:
            stream.extend_all([(1, step, [step / 7, step / 3]) for step in range(start, start + 100)])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = feed(range(1000)), feed(range(1000, 4000))
    finally:
        tracemalloc.stop()
    assert late < early + 50_000


@pytest.mark.parametrize("distinct", [5, 300, 2000])
def test_the_latest_distinct_values_are_remembered_by_every_feature_on_a_field(distinct):
    stream, latest = Streams((ContextFeature("novelty", 0, 1), ContextFeature("since_seen", 0))), {}
    values = np.random.default_rng(distinct).integers(distinct, size=1500) / 8 - 0.25
    for time, value in enumerate(values.tolist()):
        age = time - latest.pop(value) if value in latest else NEVER
        latest = dict([*latest.items(), (value, time)][-REMEMBERED:])
        assert stream.extend(time, [value or (-1) ** time * 0.0, 0])[-2:] == [age == NEVER, age] or not time
