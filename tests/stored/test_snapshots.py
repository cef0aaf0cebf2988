"""Each snapshot beside this file is as a release saved it. Never edit one.

Its gateway ran the model of format-2 on three simulated tanks. The second had been sent a setpoint of 80 and
had fallen silent, and the third was under attack.
"""

import json
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest

from cps_edge.model.session import Model
from tests.edge.monitor.rig import Rig, told
from tests.plant import NORMAL_RECORD

HERE = Path(__file__).parent
SAVED = (HERE / "snapshot-1.json").read_bytes()


@pytest.fixture
def rig():
    return Rig(Model.load(HERE / "format-2/graph.onnx"), saved=SAVED)


def test_an_attack_that_it_held_open_goes_on_until_it_is_seen_to_be_over(rig):
    assert told(rig.alerts()) == [("close", "tank2", "source-silent")]
    assert ("close", "sensors/tank3", "tamper") in told(rig.publish("sensors/tank3", *[NORMAL_RECORD] * 120))


def test_its_sources_are_waited_for(rig):
    silent = {each.source for each in rig.wait(100) if (each.state, each.label) == ("open", "source-silent")}
    assert silent == {"sensors/tank1", "tank2", "sensors/tank3"}


def test_its_held_values_are_joined(rig):
    readings = {name: value for name, value in NORMAL_RECORD.items() if name != "setpoint"}
    assert ("open", "tank2", "tamper") in told(rig.publish("sensors/tank2", *[readings] * 5))


def test_its_followed_limits_are_kept(rig):
    before, after = (
        json.loads(e)["sources"]["sensors/tank1"]["seasons"] for e in (SAVED, rig.monitor.snapshot())
    )
    offsets = np.frombuffer(b64decode(after["arrays"]["offsets"]), "<f4")
    np.testing.assert_allclose(offsets, before[2], rtol=1e-6)
    assert offsets.any()
