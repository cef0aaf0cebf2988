"""An incident's name, its end and its account of itself, from messages to alerts."""

import pytest

from cps_edge.input.clock import parse_time
from tests.edge.monitor.rig import BOOTED
from tests.neighbours.waterworks import HOUR, Shift


def during(shift, seconds, **forgeries):
    """Returns when it began and ended."""
    start = BOOTED + shift.plant.now
    shift.plant.forge |= forgeries
    shift.run(seconds)
    shift.plant.forge.clear()
    return start, BOOTED + shift.plant.now


def test_a_level_that_reads_high_is_told_as_high_to_the_end_and_flags_stop_with_it(works_model):
    shift = Shift(works_model)
    start, end = during(shift, HOUR, tank=lambda true: {"level": true["level"] + 8})
    shift.run(6 * HOUR)
    (incident,) = shift.incidents()
    assert (incident.state, incident.pattern, incident.sources[0]) == ("close", "false-reading", "tank")
    findings = incident.findings
    for each in (findings.first, findings.worst, findings.latest):
        assert start <= parse_time(each.time) <= end
        assert each.reason.value > each.reason.expected[1]
    assert incident.reasons[0] == findings.worst.reason
    assert 0 <= parse_time(incident.recovered) - end <= 300
    assert max(parse_time(each["time"]) for each in shift.rig.verdicts if each["attack"]) <= end + 20 * 300
    assert {each["pattern"] for each in shift.rig.verdicts if each["attack"]} == {"false-reading"}


def test_the_band_never_follows_the_lie_nor_blames_the_recovery(works_model):
    shift = Shift(works_model)
    start, end = during(shift, HOUR, tank=lambda true: {"level": true["level"] + 8})
    shift.run(HOUR)
    outside = {}
    for trend in (each.trend for each in shift.alerts if each.source == "tank"):
        level = trend.fields["level"]
        for time, value, low, high in zip(trend.times, level.values, level.low, level.high, strict=True):
            outside[time] = None if low is None else not low <= value <= high
    assert len(outside) > 30
    assert all(known == (start <= time <= end) for time, known in outside.items() if known is not None)


def test_an_offset_that_only_its_jump_shows_stays_open_until_it_jumps_back(works_model):
    shift = Shift(works_model)
    _, end = during(shift, 16 * HOUR, weather=lambda true: {"temperature": round(true["temperature"] - 5, 2)})
    (incident,) = shift.incidents()
    assert incident.state != "close"
    assert incident.recovered is None
    assert incident.records < 20
    shift.run(8 * HOUR)
    (incident,) = shift.incidents()
    assert incident.state == "close"
    assert 0 <= parse_time(incident.recovered) - end <= 1200


def test_a_frozen_level_is_named(works_model):
    shift = Shift(works_model)
    level = round(shift.plant.level, 2)
    during(shift, 3 * HOUR, tank=lambda _: {"level": level})
    assert [(each.sources[0], each.pattern) for each in shift.incidents()] == [("tank", "frozen")]


def test_a_flood_is_named(works_model):
    shift = Shift(works_model)
    stream = [
        (shift.plant.now + n, "sensors/weather", {"temperature": shift.plant.air + n % 7 / 50})
        for n in range(50)
    ]
    shift.play(stream)
    assert [(each.pattern, each.technique) for each in shift.incidents()] == [("flood", "T0814")]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_leak_is_one_incident(works_model, seed):
    shift = Shift(works_model, seed)
    shift.plant.leak = 35
    shift.run(8 * HOUR)
    assert [each.pattern for each in shift.incidents()] == ["process-change"]
