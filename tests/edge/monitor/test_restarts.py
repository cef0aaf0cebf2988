"""What outlives a stop, a crash and a reload."""

import json

import pytest

from cps_edge.alerts import open_incidents
from tests.edge.input.sparkplug_node import EdgeNode
from tests.edge.monitor.rig import MODEL, Rig, timed, told
from tests.models import LIMIT, model_of


def test_a_clean_stop_closes_health_alerts_and_leaves_attacks_open():
    rig = Rig()
    (attack,), (trouble,) = rig.send(records=3, label="MPCI"), rig.trouble("session-lost", "")
    closed = rig.alerts(rig.monitor.stop())
    assert [(each.state, each.incident) for each in closed] == [("close", trouble.incident)]
    assert [each["incident"] for each in json.loads(rig.incidents)["open"]] == [attack.incident]


def test_the_next_run_closes_what_a_crash_left_open():
    crashed = Rig(shadow=True)
    (opened,) = crashed.send(records=3, label="MPCI")
    assert crashed.recover(crashed.incidents) == []
    (closed,) = Rig().recover(crashed.incidents)
    assert (closed.state, closed.incident, closed.trial) == ("close", opened.incident, True)


def test_an_incident_that_redelivery_reopened_stays_open():
    crashed, restarted = Rig(), Rig()
    assert crashed.send(records=3, label="MPCI") == restarted.send(records=3, label="MPCI") != []
    assert restarted.recover(crashed.incidents) == []


def test_incidents_beyond_the_list_are_declared_closed():
    crashed = Rig()
    for number in range(open_incidents.MAX_LISTED + 7):
        crashed.send(f"meter/{number}", records=3, label="MPCI")
    *closes, rest = Rig().recover(crashed.incidents)
    assert len(closes) == open_incidents.MAX_LISTED
    assert rest.detail.startswith("7 more incidents")


@pytest.mark.parametrize("payload", [b"", b"\xff", b"[" * 100_000, b'{"version":2,"run":"x","open":[]}'])
def test_an_unreadable_list_is_passed_over(payload, caplog):
    assert Rig().recover(payload) == []
    assert "Ignoring the retained list" in caplog.text


def test_leaving_shadow_mode_reopens_a_lasting_attack_in_earnest():
    rig = Rig(shadow=True)
    alerts = rig.send(records=3, label="MPCI")
    alerts += rig.reload(MODEL)
    alerts += rig.send(records=3, label="MPCI")
    assert [(each.state, each.trial) for each in alerts] == [("open", True), ("close", True), ("open", False)]


def test_a_reload_closes_incidents_only_if_the_model_changed():
    rig = Rig()
    rig.send(records=3, label="MPCI")
    assert rig.reload(MODEL) == []
    assert told(rig.reload(model_of("level"))) == [("close", "tank", "MPCI")]
    assert rig.status()["drift"]["records"] == 0


def test_a_source_that_was_silent_at_a_restart_is_reported_again():
    before = Rig()
    before.wait(10, sending=["tank", "pump"])
    assert told(before.wait(100, sending=["pump"])) == [("open", "tank", "source-silent")]
    before.monitor.stop()
    after = Rig(saved=before.monitor.snapshot())
    assert told(after.wait(100, sending=["pump"])) == [("open", "tank", "source-silent")]


def test_a_setpoint_that_is_sent_only_when_it_changes_outlives_a_restart():
    before = Rig()
    before.publish("controllers/p", {"flow": 5})
    before.publish("sensors/p", *[{"level": n} for n in range(5)])
    before.publish("controllers/p", {"flow": LIMIT})
    after = Rig(saved=before.monitor.snapshot())
    after.alerts()
    assert [each.fields for each in after.publish("sensors/p", *[{"level": n} for n in range(5)])] == [
        ("flow",)
    ]


@pytest.mark.parametrize(
    "saved",
    [b"{", b"\xff", b"[" * 100_000, b'{"version": 1}', b'{"version": 2}', b'{"version": 99}'],
    ids=lambda saved: repr(saved[:16]),
)
def test_damaged_state_raises_an_alert_and_the_gateway_starts_afresh(saved):
    alerts = Rig(saved=saved).send(records=3, label="MPCI")
    assert told(alerts) == [("open", "gw", "state-lost"), ("open", "tank", "MPCI")]


@pytest.mark.parametrize(("resumed", "labels"), [(100, []), (500, ["messages-dropped"])])
def test_what_a_source_sent_between_two_runs_is_missed_aloud(resumed, labels):
    before = Rig()
    before.publish("tank", *timed(0, 100))
    before.monitor.stop()
    after = Rig(saved=before.monitor.snapshot())
    assert [each.label for each in after.publish("tank", *timed(resumed, resumed + 5))] == labels


def test_a_polled_value_from_before_a_restart_goes_stale_if_its_topic_stays_away():
    before = Rig()
    for n in range(10):
        before.publish("sensors/p", {"flow": 5})
        before.publish("controllers/p", {"level": n})
    after = Rig(saved=before.monitor.snapshot())
    after.now = 1000
    alerts = after.publish("controllers/p", *[{"level": n} for n in range(9)]) + after.wait()
    assert ("open", "p", "input-rejected") in told(alerts)


def test_an_incident_that_both_the_snapshot_and_the_broker_kept_goes_on_and_is_closed_once():
    crashed = Rig()
    (opened,) = crashed.send(records=3, label="MPCI")
    restarted = Rig(saved=crashed.monitor.snapshot())
    assert restarted.alerts() + restarted.recover(crashed.incidents) == []
    alerts = restarted.send(records=7, label="MPCI") + restarted.send(records=100)
    assert [(each.state, each.incident, each.records) for each in alerts] == [
        (state, opened.incident, 10) for state in ("update", "close")
    ]


def test_an_id_is_not_used_again_when_an_ended_attacks_messages_are_resent():
    rig, attack = Rig(), [{"timestamp": n, "level": LIMIT * 9, "flow": 5} for n in range(3)]
    ids = []
    for _ in range(2):
        alerts = rig.publish("tank", *attack) + rig.publish("tank", *timed(3, 60)) + rig.wait()
        ids += [each.incident for each in alerts if each.state == "open" and not each.health]
    assert len(set(ids)) == len(ids) == 2


def test_a_sparkplug_birth_is_saved_soon_and_data_is_not():
    rig, node = Rig(config={"input": {"format": "sparkplug"}}), EdgeNode({"level": "INT16", "flow": "INT16"})

    def due_after(*messages):
        rig.monitor.snapshot()
        for message in messages:
            rig.publish(*message)
        rig.wait()
        return rig.monitor.snapshot_due

    values = {"level": 5, "flow": 5}
    due_after(node.birth(), node.device_birth(values), *(node.data(values) for _ in range(5)))
    assert not due_after(node.data(values))
    assert due_after(node.device_birth(values))
