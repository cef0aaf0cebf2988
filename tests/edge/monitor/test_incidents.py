"""What alerts and status say of flagged records."""

import numpy as np
import pytest

from tests.edge.monitor.rig import Rig, told
from tests.models import LIMIT, model_of


def test_an_attack_alert_carries_its_technique():
    (alert,) = Rig().send(records=3, label="MPCI")
    assert (alert.state, alert.technique, alert.attack, alert.trial) == ("open", "T0836", True, False)


def test_an_incident_closes_when_its_source_stops_sending():
    rig = Rig()
    rig.send(records=3, label="MPCI")
    assert ("close", "tank", "MPCI") in told(rig.wait(200))


def test_a_lasting_steady_shift_is_described_once_and_in_later_updates():
    rig = Rig()
    assert not any(each.detail for each in rig.send(records=120, label="unknown") + rig.wait())
    (update,) = rig.send(records=120, label="unknown")
    assert update.state == "update"
    assert update.detail.startswith("A lasting steady shift in level.")
    assert [each.detail for each in rig.send(records=900, label="unknown") + rig.wait()] == [update.detail]


@pytest.mark.parametrize(
    "levels", [np.linspace(LIMIT, 2 * LIMIT, 450).tolist(), [LIMIT, 2 * LIMIT] * 225], ids=["ramp", "swing"]
)
def test_other_lasting_incidents_are_not_called_shifts(levels):
    assert {each.detail for each in Rig().send(levels=levels)} == {None}


def test_drift_says_how_far_each_field_sits_and_how_often_it_is_blamed():
    rig = Rig()
    rig.send(records=1000)
    assert rig.status()["drift"]["drifting"] == []
    rig.send(records=300, label="unknown")
    drift = rig.status()["drift"]
    assert (drift["records"], drift["flagged"], drift["drifting"]) == (500, 0.6, ["level"])
    assert drift["fields"]["level"] == {"shift": LIMIT - 5, "outside": 1.0, "flagged": 0.6}
    assert drift["fields"]["flow"] == {"shift": 0.0, "outside": 0.0, "flagged": 0.0}


def test_drift_does_not_depend_on_batches():
    whole, single = Rig(), Rig()
    whole.send(records=700)
    for _ in range(700):
        single.send()
    assert whole.status() == single.status()


@pytest.mark.parametrize("devices", [100, 400])
def test_a_shift_is_told_on_a_large_site_as_on_a_small_one(devices):
    names = [f"f{n}" for n in range(9)]
    rig, usual = Rig(model_of(" ".join(names), interval=1.0)), dict.fromkeys(names, 5)
    rig.play((n, f"meter/{device}", usual) for n in range(5) for device in range(devices))
    alerts = rig.play((5 + n / 10, "meter/7", usual | {"f3": LIMIT}) for n in range(450)) + rig.wait(3)
    assert any("A lasting steady shift in f3." in (each.detail or "") for each in alerts)
    assert rig.status()["sources"]["meter/7"]["drifting"] == ["f3"]
