"""Health alerts: what the gateway says when it cannot see the plant."""

import tracemalloc
from itertools import count

import numpy as np
import pytest

from cps_edge.alerts.health import MOST_OF_A_LABEL, TROUBLE_SECONDS
from tests.edge.monitor.rig import MODEL, Rig, timed, told
from tests.models import model_of


def test_a_source_that_falls_silent_raises_one_alert_until_it_returns():
    rig = Rig()
    assert rig.wait(10, sending=["tank", "pump"]) + rig.wait(80, sending=["pump"]) == []
    (opened,) = rig.wait(300, sending=["pump"])
    (closed,) = rig.wait(sending=["tank", "pump"])
    assert told([opened, closed]) == [("open", "tank", "source-silent"), ("close", "tank", "source-silent")]
    assert opened.incident == closed.incident
    assert (opened.health, opened.attack) == (True, False)


def test_silence_goes_by_the_pace_of_training():
    rig = Rig(model_of("level flow", interval=60.0))
    rig.send(records=5)
    assert rig.wait(590) == []
    assert told(rig.wait(20)) == [("open", "tank", "source-silent")]


def test_a_source_that_uploads_in_bursts_soon_stops_being_silent():
    rig = Rig()
    bursts = [rig.send(records=300) + rig.wait(300) for _ in range(8)]
    assert not any(bursts[3:])


def test_one_long_silence_does_not_teach_patience():
    rig = Rig()
    rig.wait(20, sending=["tank"])
    rig.wait(5000)
    rig.wait(3, sending=["tank"])
    assert told(rig.wait(100)) == [("open", "tank", "source-silent")]


def test_a_broker_outage_is_nobodys_silence():
    rig = Rig()
    rig.wait(10, sending=["tank", "pump"])
    assert rig.wait(60) + rig.wait(1000, listening=False) + rig.wait(60) == []
    assert told(rig.wait(60, sending=["pump"])) == [("open", "tank", "source-silent")]


def test_a_jump_of_the_wall_clock_raises_nothing():
    rig = Rig()
    for rig.wall in (0.0, 4e9, 1e9):
        assert rig.wait(5, sending=["tank"]) + rig.wait(5) == []


def test_a_muted_source_may_be_silent():
    rig = Rig(config={"mute": [{"source": "tank", "until": "2100-01-01T00:00:00Z"}]}, silent_after=5)
    rig.send(records=5)
    assert rig.wait(20) + rig.reload(MODEL, {"alerts": {"silent_after": 5}}) == []
    assert told(rig.wait()) == [("open", "tank", "source-silent")]


def test_no_input_at_all_names_the_topics():
    rig = Rig()
    (alert,) = rig.wait(200)
    assert (alert.source, alert.label) == ("gw", "no-input")
    assert "arrived on #" in alert.detail
    assert told(rig.wait(sending=["tank"])) == [("close", "gw", "no-input")]


def test_input_that_keeps_being_rejected_raises_an_alert_with_the_reason():
    rig = Rig()
    (alert,) = rig.reject(times=5)
    assert alert.label == "input-rejected"
    assert "no value for level" in alert.detail
    assert told(rig.wait(100, sending=["tank"])) == [("close", "tank", "input-rejected")]


@pytest.mark.parametrize(("every", "alerts"), [(3, 1), (20, 0)])
def test_rejections_among_good_records_count_by_their_share(every, alerts):
    rig, raised = Rig(), []
    for _ in range(30):
        raised += rig.reject() + rig.wait(every - 1, sending=["tank"])
    assert len(raised) == alerts


def test_a_flood_of_invented_sources_neither_grows_memory_nor_hides_a_real_one():
    rig = Rig(config={"input": {"limits": {"sources": 50}}}, silent_after=20)
    names, sizes, alerts, rig.verdicts = count(), [], [], None
    rig.wait(5, sending=["tank"])
    tracemalloc.start()
    for _ in range(30):
        alerts += rig.wait(sending=[f"invented/{next(names)}" for _ in range(75)])
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert told(alerts) == [("open", "gw", "many-sources"), ("open", "tank", "source-silent")]
    # By then the cache of verdict topics is full too. Keeping the later sources would take megabytes.
    assert sizes[-1] < sizes[18] + 300_000


def test_a_crowd_of_silent_sources_raises_a_bounded_number_of_alerts():
    rig = Rig(silent_after=5)
    for number in range(500):
        rig.send(f"meter/{number}", records=3)
    alerts = rig.wait(30)
    assert len(alerts) == MOST_OF_A_LABEL + 1
    assert "many-sources" in [each.label for each in alerts]


def test_a_trouble_opens_once_and_closes_when_it_stops_recurring():
    rig, alerts = Rig(), []
    for _ in range(3):
        alerts += rig.trouble("messages-dropped", "12 were dropped") + rig.wait(300, sending=["tank"])
    assert told(alerts) == [("open", "gw", "messages-dropped")]
    assert told(rig.wait(TROUBLE_SECONDS, sending=["tank"])) == [("close", "gw", "messages-dropped")]


@pytest.mark.parametrize(
    ("payload", "retained"),
    [(b"offline", True), (b"offline", False), ({"hello": 1}, False), ({"level": 5, "flow": 5}, False)],
)
def test_one_stray_message_does_not_switch_no_input_off(payload, retained):
    rig = Rig()
    rig.publish("sensors/x", payload, retained=retained)
    assert ("open", "gw", "no-input") in told(rig.wait(200))


def test_a_silent_source_stays_silent_through_a_broker_outage():
    rig = Rig()
    rig.wait(10, sending=["tank", "pump"])
    assert rig.wait(100, sending=["pump"])
    assert rig.wait(20, listening=False) + rig.wait(200, sending=["pump"]) == []


@pytest.mark.parametrize("deaf", [True, False])
def test_a_hole_in_a_sources_own_times_is_counted_and_is_a_loss_if_the_gateway_was_deaf(deaf):
    rig = Rig()
    rig.publish("tank", *timed(0, 100))
    rig.now += 5
    if deaf:
        rig.monitor.was_deaf(1, 5)
    alerts = rig.publish("tank", *timed(140, 150))
    assert rig.monitor.counters()["records_missed"] == 40
    assert [(each.label, "40 records of tank" in each.detail) for each in alerts] == [
        ("messages-dropped", True)
    ] * deaf


def test_a_source_that_seldom_keeps_the_pace_of_training_is_reported():
    rig, times = (
        Rig(model_of("level flow", context=True)),
        np.cumsum([40 if n % 20 == 0 else 64 for n in range(300)]),
    )
    (alert,) = rig.publish("tank", *({"timestamp": at, "level": 5, "flow": 5} for at in times.tolist()))
    assert (alert.label, alert.detail[:22]) == ("no-context", "tank does not come at ")


@pytest.mark.parametrize(("streams", "labels"), [(None, ["several-streams"]), ("one", []), ("per-topic", [])])
def test_a_model_of_one_stream_asks_what_a_second_one_is(streams, labels):
    rig = Rig(model_of("level flow", context=True), {"input": {"streams": streams}})
    assert [each.label for each in rig.wait(5, sending=["tank", "pump"])] == labels


def test_when_the_table_is_full_of_real_sources_another_is_still_judged_and_that_is_said():
    rig = Rig(config={"input": {"limits": {"sources": 3}}})
    rig.wait(5, sending="abc")
    alerts = rig.send("d", records=3, label="MPCI") + rig.wait()
    assert ("open", "d", "MPCI") in told(alerts)
    assert ("open", "gw", "many-sources") in told(alerts)


def test_one_sources_lack_of_context_does_not_hide_anothers():
    rig, alerts = Rig(model_of("level flow", context=True), {"input": {"streams": "per-topic"}}), []
    for name in ("tank", "pump"):
        alerts += rig.publish(name, *({"timestamp": 64 * n, "level": 5, "flow": 5} for n in range(300)))
    assert told(alerts) == [("open", "tank", "no-context"), ("open", "pump", "no-context")]


def test_junk_topics_do_not_use_up_the_place_of_a_dead_devices_alert():
    rig = Rig()
    rig.wait(10, sending=["boiler", "pump"])
    for number in range(2 * MOST_OF_A_LABEL):
        rig.publish(f"junk/{number}", *[b"{"] * 6)
    assert ("open", "boiler", "source-silent") in told(rig.wait(100, sending=["pump"]))


def test_strays_that_keep_coming_leave_no_timers_behind():
    rig = Rig()
    for second in range(300):
        rig.wait(sending=[f"stray/{second}"])
    assert len(rig.monitor._timers._queue) < 5
