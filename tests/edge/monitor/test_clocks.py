"""Clocks that are wrong, or lie: a device's and the gateway's own. The site is the demo's simulated one."""

from dataclasses import replace

import pytest

from cps_edge.model.session import Model
from cps_train.demo.site import COLD_STORE, SKID
from tests.edge.monitor.rig import Rig, told
from tests.site import DAY, HOUR, LIVE, later


@pytest.fixture
def watch(site_model):
    """A gateway for one of the site's devices, which boots as the history ends."""
    model = Model.load(site_model)
    return lambda source, **options: Rig(model, {"topics": [source]}, wall=LIVE, **options)


def of(source, hours):
    return [each for each in later(hours) if each.source == source]


def sent(sample, arrival=None, own_time=None, **changes):
    """As `Rig.play` takes it. By default it arrives at once, and its time is true."""
    payload = {"timestamp": own_time or sample.time, **sample.readings, **changes}
    return (arrival or sample.time) - LIVE, sample.source, payload


def flagged(rig):
    return [each["attack"] for each in rig.verdicts]


def test_a_frozen_device_that_keeps_adding_a_day_to_its_time_is_caught(watch):
    rig, samples = watch(SKID), of(SKID, 2)
    assert rig.play(map(sent, samples[:-96])) == []
    frozen = [replace(each, readings=samples[-97].readings) for each in samples[-96:]]
    alerts = rig.play(sent(each, own_time=each.time + DAY * (1 + n // 16)) for n, each in enumerate(frozen))
    assert {("open", SKID, "unknown"), ("open", SKID, "time-jumped")} <= set(told(alerts))
    assert sum(flagged(rig)[-96:]) > 80
    assert rig.monitor.counters()["context_restarts"] == 0


def test_one_time_far_ahead_does_not_cost_the_records_after_it_their_past(watch):
    rig, samples = watch(SKID), of(SKID, 2)
    frozen = [replace(each, readings=samples[2].readings) for each in samples[2:]]
    alerts = rig.play([sent(samples[0]), sent(samples[1], own_time=LIVE + 30 * DAY), *map(sent, frozen)])
    assert {("open", SKID, "unknown"), ("open", SKID, "time-went-back")} <= set(told(alerts))


def test_arrays_that_each_claim_a_day_move_no_limit(watch):
    rig, day = watch(COLD_STORE), of(COLD_STORE, 24)

    def warmer(degrees, days):
        return [
            sent(each, own_time=each.time + days * DAY, temp=round(each.readings["temp"] + degrees, 2))
            for each in day
        ]

    rig.play((n / 4, COLD_STORE, [each for *_, each in warmer(0.06 * n, n)]) for n in range(20))
    rig.monitor.stop()
    restarted = watch(COLD_STORE, saved=rig.monitor.snapshot())
    for each in (rig, restarted):
        each.play((60 + at, source, payload) for at, source, payload in warmer(1.2, 20)[:200])
        assert sum(flagged(each)[-100:]) > 90


def test_a_gateway_that_boots_three_hours_slow_has_the_right_time_of_day_once_it_is_corrected(watch):
    samples = [(each.time - LIVE, COLD_STORE, each.readings) for each in of(COLD_STORE, 24)]
    right, slow = watch(COLD_STORE), watch(COLD_STORE)
    right.play(samples)
    slow.wall -= 3 * HOUR
    slow.play(samples[:5])
    slow.wall += 3 * HOUR
    assert slow.play(samples[5:]) == []
    assert [(e["time"], e["attack"]) for e in slow.verdicts[5:]] == [
        (e["time"], e["attack"]) for e in right.verdicts[5:]
    ]


@pytest.mark.parametrize(("until", "attacks"), [("2020", 1), ("2100", 0)])
def test_no_mute_is_in_force_until_the_gateways_clock_is_set(until, attacks):
    config = {"mute": [{"label": "MPCI", "until": f"{until}-01-01T00:00:00Z"}]}
    rig = Rig(config=config, wall=0)
    assert told(rig.send(records=3, label="MPCI")) == [
        ("open", "gw", "clock-unset"),
        ("open", "tank", "MPCI"),
    ]
    rig.wall = LIVE
    assert len(rig.send("pump", records=3, label="MPCI")) == attacks


def backlog(samples):
    """The network holds four minutes of records back, and then delivers them at once."""
    return [
        sent(each, arrival=samples[108].time if 100 < n < 108 else None) for n, each in enumerate(samples)
    ]


def backlog_at_the_start(samples):
    return [sent(each, arrival=max(each.time, samples[100].time) - 3000) for each in samples]


def back_fill(samples):
    """After an outage it sends the present first, and then what it had kept."""
    late = [sent(each, arrival=samples[108].time) for each in samples[101:108]]
    return [*map(sent, samples[:101]), sent(samples[108]), *late, *map(sent, samples[109:])]


def fast_replay(samples):
    return [sent(each, arrival=LIVE + (each.time - LIVE) / 100) for each in samples]


def wrong_by(seconds):
    return lambda samples: [sent(each, own_time=each.time + seconds) for each in samples]


@pytest.mark.parametrize(
    "way",
    [backlog, backlog_at_the_start, back_fill, fast_replay, wrong_by(-364 * DAY), wrong_by(7 * DAY)],
    ids=["backlog", "backlog at the start", "back-fill", "replay", "a year slow", "a week fast"],
)
def test_records_that_are_only_late_or_early_raise_nothing(watch, way):
    rig, samples = watch(SKID), of(SKID, 2)
    assert rig.play(way(samples)) == []
    assert len(rig.verdicts) == len(samples)
    assert rig.monitor.counters().items() >= {"records_missed": 0, "context_restarts": 0}.items()
