"""A small simulated tank and models of it."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline
from cps_train.cli.main import main

START = 1_767_225_600
NORMAL_RECORD = {"level": 5.0, "pressure": 1.5, "flow": 12.0, "setpoint": 20, "pump": 1, "mode": "auto"}
ATTACK_RECORD = NORMAL_RECORD | {"setpoint": 80}
"""A model of either kind calls this `tamper`."""


def tank(rows=3000, *, seed=0, attacks=("tamper", "spoof"), start=START):
    """One record a second, with a 20-record attack in every 200. `state` is the label."""
    random = np.random.default_rng(seed)
    seconds = np.arange(rows)
    level = 5 + 2 * np.sin(seconds / 20) + random.normal(0, 0.05, rows)
    pump = (np.cos(seconds / 20) > 0).astype(int)
    table = pd.DataFrame(
        {
            "timestamp": start + seconds,
            "level": level.round(3),
            "pressure": (1 + level / 10 + random.normal(0, 0.004, rows)).round(4),
            "flow": (12 * pump + random.normal(0, 0.2, rows)).round(3),
            "setpoint": np.where(seconds // 70 % 2, 20, 25),
            "pump": pump,
            "mode": np.where(seconds // 45 % 4, "auto", "manual"),
            "state": "normal",
        }
    )
    readings = ["level", "pressure", "flow", "pump"]
    for number, first in enumerate(range(150, rows - 20, 200) if attacks else ()):
        span, attack = slice(first, first + 19), attacks[number % len(attacks)]
        table.loc[span, "state"] = attack
        if attack == "tamper":
            table.loc[span, "setpoint"] = random.integers(60, 90)
        elif attack == "spoof":
            table.loc[span, "pressure"] += 0.6
        elif attack == "replay":
            table.loc[span, readings] = table.loc[first - 20 : first - 1, readings].to_numpy()
    return table


def train(table, folder, *flags):
    """Fit and export as a user would, into folder/run and folder/model.onnx."""
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "history.csv", index=False)
    label = ("--label", "state") if "state" in table else ()
    run, model = str(folder / "run"), folder / "model.onnx"
    assert main(["fit", str(folder / "history.csv"), *label, "--jobs", "1", "-o", run, *flags]) == 0
    assert main(["export", run, "--onnx", "-o", str(model)]) == 0
    return model


def gateway_results(model, table, topic="sensors/tank"):
    """What the gateway makes of each of a table's rows."""
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    messages = [Message(topic, json.dumps(row).encode(), 0) for row in rows]
    pipeline = Pipeline(InputSettings(), Model.load(model))
    pipeline.strict = True
    return pipeline.process(messages, until=np.inf)


@pytest.fixture(scope="session")
def model(shared_folder):
    """The file of a model that judges each record alone."""
    return shared_folder("tank", partial(train, tank().drop(columns="timestamp"))) / "model.onnx"


@pytest.fixture(scope="session")
def context_model(shared_folder):
    """The file of a model with context, which knows `replay` too. It expects a record a second."""
    history = tank(4000, attacks=("tamper", "spoof", "replay"))
    return shared_folder("context", partial(train, history)) / "model.onnx"
