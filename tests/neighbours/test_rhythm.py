"""Machines that cycle like clockwork are linked only if they prove it."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from cps_edge.cli.main import main as edge
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import Field
from cps_train.neighbours.series import Series
from cps_train.neighbours.site import learn_site
from tests.plant import START, train


@pytest.mark.parametrize("seed", [0, 1])
def test_unrelated_machines_with_nearly_one_period_raise_no_alert_as_they_drift_apart(seed, tmp_path):
    random, steps = np.random.default_rng(seed), np.arange(3000)
    table = pd.concat(
        pd.DataFrame(
            {
                "_source": f"sensors/fan{number}",
                "timestamp": START + 10 * steps,
                "temperature": random.normal(45 + 5 * np.sin(steps / period), 0.15).round(2),
            }
        )
        for number, period in enumerate(random.uniform(30, 33, 6))
    ).sort_values("timestamp", kind="stable")
    model = train(table[:7200], tmp_path, "--source", "_source")
    later, verdicts = tmp_path / "later.jsonl", tmp_path / "verdicts.jsonl"
    table[7200:].to_json(later, orient="records", lines=True)
    assert edge(["predict", str(later), "--model", str(model), "-o", str(verdicts)]) == 0
    assert verdicts.read_text().count('"attack":false') == len(table) - 7200


def wandering(random, count):
    return lfilter([0.1], [1, -0.95], random.normal(size=count))


SHARED = {
    "many cycles in step": lambda times, _: np.sin(times / 500),
    "a cycle that the plant disturbs": lambda times, random: (
        np.sin(times / 9000) + wandering(random, len(times))
    ),
    "a trend": lambda times, random: 5 * times / DAY + wandering(random, len(times)),
}


@pytest.mark.parametrize("name", SHARED)
def test_related_devices_are_still_linked(name):
    random, times = np.random.default_rng(0), 60.0 * np.arange(4000)
    shared = SHARED[name](times, random)
    site = {
        each: Series(each, "", (Field("x"),), (0,), 60.0, START + times, random.normal(shared, 0.02)[:, None])
        for each in "ab"
    }
    assert all(each.links for each in learn_site(site, site, None, 1.0, 0).values())
