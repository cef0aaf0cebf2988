"""The gateway keeps to the memory that it may use, says when that is full, and goes on."""

import gc
import tracemalloc

import pytest

from cps_edge.model.session import Model
from cps_edge.service.memory_limit import allowed_mb
from tests.edge.monitor.rig import Rig, told
from tests.plant import ATTACK_RECORD, tank

UNLIMITED = str(2**63 - 4096)


def run_all(rig, devices, records):
    alerts = []
    for record in records:
        rig.monitor.handle([rig.message(f"sensors/tank{n}", record) for n in range(devices)])
        alerts += rig.wait()
    return alerts


def history(rows):
    return tank(rows, attacks=()).drop(columns="state").to_dict("records")


@pytest.mark.parametrize("which", ["model", "context_model"])
def test_a_source_takes_about_what_is_set_aside_for_it(which, request):
    model, records = Model.load(request.getfixturevalue(which)), history(2)

    def taken(devices):
        rig = Rig(model, {"verdicts": "attacks", "input": {"streams": "per-topic"}})
        tracemalloc.start()
        for record in records:
            rig.monitor.handle([rig.message(f"sensors/tank{n}", record) for n in range(devices)])
            rig.wait()
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size, rig.monitor.pipeline.site._bytes

    # At these counts the table has just been filled, and holds no rows in reserve.
    (few, few_reserved), (more, more_reserved) = taken(30), taken(126)
    assert 0.6 < (more - few) / (more_reserved - few_reserved) < 1.1


def test_devices_beyond_the_memory_are_told_of_and_still_judged(context_model):
    rig = Rig(Model.load(context_model), {"memory_mb": 100, "input": {"streams": "per-topic"}})
    alerts = run_all(rig, 1000, history(4))
    (full,) = alerts
    assert (full.label, "memory_mb" in full.detail) == ("many-sources", True)
    counters = rig.monitor.counters()
    assert 30 < counters["streams"] < 1000
    assert 0.99 < rig.status()["room_used"] <= 1
    assert (counters["verdicts"], counters["rejected"]) == (4000, 0)
    left_out = 999
    attack = rig.publish(f"sensors/tank{left_out}", *[ATTACK_RECORD] * 3)
    assert ("open", f"sensors/tank{left_out}", "tamper") in told(attack)


def test_more_devices_than_places_do_not_keep_displacing_each_other_in_silence():
    rig = Rig(config={"input": {"limits": {"sources": 20}}})
    alerts = rig.wait(20, sending=[f"meter/{n}" for n in range(50)])
    assert told(alerts) == [("open", "gw", "many-sources")]
    assert sum(each["records"] >= 3 for each in rig.status()["sources"].values()) == 20


@pytest.mark.parametrize(
    ("files", "configured", "allowed"),
    [
        ({}, None, 400),
        ({}, 900, 900),
        (
            {"cgroup": "0::/system.slice/edge.service", "system.slice/edge.service/memory.max": "max"},
            None,
            400,
        ),
        ({"cgroup": "0::/a.slice/edge.service", "a.slice/edge.service/memory.max": "800000000"}, None, 800),
        ({"cgroup": "0::/a.slice/edge.service", "a.slice/memory.max": "250000000"}, 900, 250),
        ({"cgroup": "0::/", "memory.max": "256000000"}, None, 256),
        ({"cgroup": "0::/", "memory.max": "256000000"}, 200, 200),
        ({"cgroup": "4:memory:/docker/1f\n0::/", "memory/memory.limit_in_bytes": "300000000"}, None, 300),
        ({"cgroup": "4:memory:/\n0::/", "memory/memory.limit_in_bytes": UNLIMITED}, None, 400),
        ({"limits": "Max data size             600000000            unlimited            bytes"}, 900, 500),
        ({"limits": "Max data size             unlimited            unlimited            bytes"}, 900, 900),
    ],
)
def test_the_memory_allowed_is_the_least_that_anything_says(tmp_path, files, configured, allowed):
    for name, text in files.items():
        path = tmp_path / ("proc/self" if name in ("cgroup", "limits") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert allowed_mb(configured, tmp_path) == allowed


def test_devices_without_a_place_have_incidents_of_their_own_however_many_others_speak():
    rig = Rig(config={"input": {"limits": {"sources": 3}}})
    rig.wait(5, sending="abc")
    alerts = []
    for attacked in ["x"] * 10 + ["xy"] * 10:
        for name in attacked:
            alerts += rig.send(name, label="MPCI")
        alerts += rig.wait(sending="abcdefghi")
    alerts += rig.wait(40, sending="abcx") + rig.wait(40, sending="abc")
    assert [each for each in told(alerts) if each[0] != "update" and each[2] == "MPCI"] == [
        (state, name, "MPCI") for state in ("open", "close") for name in "xy"
    ]


def test_a_flood_of_flagged_sources_without_a_place_takes_bounded_room():
    rig = Rig(config={"input": {"limits": {"sources": 3}}})
    rig.wait(5, sending="abc")
    alerts = [each for n in range(400) for each in rig.send(f"invented/{n}", records=3, label="MPCI")]
    assert 100 <= len(alerts) < 110
    assert len(rig.verdicts) == 15 + 1200
