"""Lies that only other devices expose, from messages to alerts."""

import json
import random
from datetime import UTC, datetime
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from cps_edge.input.clock import parse_time
from cps_edge.model.links import LINK_CHECKS
from cps_edge.model.manifest import Baseline, Field
from cps_edge.model.session import Model
from cps_edge.neighbours.witnesses import Party, Slot
from cps_train.cli.main import main
from cps_train.neighbours.candidates import find_candidates
from cps_train.neighbours.series import Series, as_witness, calendar, views
from tests.edge.monitor.rig import BOOTED
from tests.neighbours.waterworks import DAY, HISTORY, HOUR, Shift, Waterworks, write_log


def eased(size, records=24):
    steps = count(1)
    return lambda true: {"level": round(true["level"] + size * min(next(steps) / records, 1), 2)}


def test_related_devices_vouch_for_each_other_and_the_weather_for_nobody(works_model):
    outlines = {name: own for kind in works_model.manifest.kinds for name, own in kind.baselines.items()}
    used = {name: {each.source for each in own.witnesses} - {name} for name, own in outlines.items()}
    assert "sensors/gauge" in used["tank"]
    assert "tank" in used["sensors/gauge"]
    assert not used["sensors/weather"]
    assert not any("sensors/weather" in own for own in used.values())


@pytest.mark.parametrize("seed", [1, 2])
def test_ordinary_days_are_quiet(works_model, seed):
    shift = Shift(works_model, seed)
    shift.run(2 * DAY)
    assert shift.alerts == []


def test_an_eased_bias_is_one_incident_that_blames_the_liar_and_names_its_witnesses(works_model):
    shift = Shift(works_model)
    shift.plant.forge["tank"] = eased(0.5)
    shift.run(8 * HOUR)
    assert [each.state for each in shift.incidents()] == ["update"]
    ended = BOOTED + shift.plant.now
    shift.plant.forge.clear()
    shift.run(8 * HOUR)

    (incident,) = shift.incidents()
    assert (incident.state, incident.pattern, incident.technique) == ("close", "false-reading", "T1692.002")
    assert incident.sources[0] == "tank"
    assert "sensors/gauge" in incident.sources
    assert 0 <= parse_time(incident.recovered) - ended < 1200
    first = incident.findings.first.reason
    assert first.check in LINK_CHECKS
    assert "sensors/" in first.detail
    flagged = [each["source"] for each in shift.rig.verdicts if each["attack"]]
    assert flagged.count("tank") > 5 * (len(flagged) - flagged.count("tank"))
    trend = next(
        each.trend for each in reversed(shift.alerts) if each.source == "tank" and each.trend.witnesses
    )
    assert {each.source for each in trend.witnesses} <= set(incident.sources) | {"pump", "sensors/outlet"}


def test_a_lying_witness_is_blamed_and_not_the_tank(works_model):
    shift, steps = Shift(works_model), count(1)
    shift.plant.forge["gauge"] = lambda true: {
        "pressure": round(true["pressure"] + min(next(steps), 20) / 300, 3)
    }
    shift.run(6 * HOUR)
    assert [(each.sources[0], each.pattern) for each in shift.incidents()] == [
        ("sensors/gauge", "false-reading")
    ]


def test_a_wild_value_drags_no_neighbour_into_an_alert_and_teaches_it_nothing(works_model):
    shift = Shift(works_model)
    shift.plant.forge["gauge"] = lambda true: {"pressure": round(true["pressure"] + 5, 3)}
    shift.run(2 * DAY)
    shift.plant.forge.clear()
    shift.run(DAY)
    assert [(each.state, each.sources[0]) for each in shift.incidents()] == [("close", "sensors/gauge")]


def test_an_unrelated_attack_opens_its_own_incident(works_model):
    shift = Shift(works_model)
    shift.plant.forge["tank"] = eased(0.8)
    shift.run(4 * HOUR)
    shift.plant.forge["weather"] = lambda true: {"temperature": true["temperature"] + 40}
    shift.run(HOUR)
    assert [each.sources[0] for each in shift.incidents()] == ["tank", "sensors/weather"]


def test_a_silent_witness_is_no_attack_and_status_says_what_is_unguarded(works_model):
    shift = Shift(works_model)
    shift.plant.forge |= dict.fromkeys(("gauge", "outlet"), lambda _: None)
    shift.run(3 * HOUR)
    assert shift.incidents() == []
    assert {each.label for each in shift.alerts} == {"source-silent"}
    assert shift.rig.status()["sources"]["tank"]["unguarded"] == ["level"]
    shift.plant.forge.clear()
    shift.run(HOUR)
    assert "unguarded" not in shift.rig.status()["sources"]["tank"]
    assert shift.incidents() == []


def test_a_muted_witness_accuses_nobody(works_model):
    until = datetime.fromtimestamp(BOOTED + HISTORY + 2 * DAY, UTC)
    shift = Shift(works_model, config={"mute": [{"source": "gauge", "until": until}]})
    shift.plant.forge["gauge"] = lambda _: {"pressure": 2.2}
    shift.run(8 * HOUR)
    assert shift.alerts == []


def test_a_witness_that_back_fills_is_no_attack(works_model):
    shift = Shift(works_model)
    stream = shift.plant.run(2 * HOUR)
    held = [(stream[-1][0], topic, values) for _, topic, values in stream if topic == "sensors/gauge"]
    shift.play([*(each for each in stream if each[1] != "sensors/gauge"), *held])
    shift.run(4 * HOUR)
    assert shift.incidents() == []


def test_a_witness_whose_clock_is_steadily_wrong_still_vouches(works_model):
    shift = Shift(works_model)
    shift.start(works_model)
    for hours in (8, 6):
        stream = shift.plant.run(hours * HOUR)
        for _, topic, values in stream:
            values["timestamp"] -= 2 * HOUR * (topic != "sensors/tank")
        shift.play(stream)
        assert len(shift.incidents()) == (hours == 6)
        shift.plant.forge["tank"] = eased(0.6)


def test_an_incident_outlives_a_restart(works_model):
    shift = Shift(works_model)
    shift.plant.forge["tank"] = eased(0.6)
    shift.run(5 * HOUR)
    shift.rig.monitor.stop()
    shift.alerts += shift.rig.alerts()
    shift.start(works_model, saved=shift.rig.monitor.snapshot())
    shift.run(14 * HOUR)
    (opened,) = shift.opened()
    assert "close" not in [each.state for each in shift.alerts]
    shift.plant.forge.clear()
    shift.run(10 * HOUR)
    (last,) = shift.incidents()
    assert (last.state, last.started, last.findings.first) == ("close", opened.started, opened.findings.first)


def test_evidence_holds_the_witnesses_records(works_model, tmp_path):
    shift = Shift(works_model, evidence=str(tmp_path))
    shift.plant.forge["tank"] = eased(0.6)
    shift.run(5 * HOUR)
    lines = (tmp_path / shift.opened()[0].evidence).read_text().splitlines()
    sources = {json.loads(each)["_source"] for each in lines}
    assert {"tank", "sensors/gauge"} <= sources
    assert "sensors/weather" not in sources


def test_alerts_do_not_depend_on_how_the_stream_is_cut(works_model):
    def published(size):
        shift, cutter = Shift(works_model), random.Random(size)
        shift.plant.forge["tank"] = eased(0.6)
        stream = shift.plant.run(5 * HOUR)
        shift.plant.obeys = False
        stream += shift.plant.run(6 * HOUR)
        while stream:
            shift.play(stream[: (cut := cutter.randint(1, size))])
            del stream[:cut]
        return shift.alerts, shift.rig.verdicts

    assert published(1) == published(40) == published(2000)


def test_an_update_without_the_witnesses_keeps_the_links_and_says_they_were_not_tried(
    works, works_model, tmp_path, capsys
):
    alone = (each for each in Waterworks(3, HISTORY).run(DAY) if each[1] == "sensors/gauge")
    log, run = write_log(tmp_path / "gauge.jsonl", alone), tmp_path / "run"
    assert main(["update", str(works / "run"), str(log), "-o", str(run)]) == 0
    assert "The links of 'sensors/gauge' are kept, but could not be tried" in capsys.readouterr().out
    before, after = (
        next(e.baselines["sensors/gauge"] for e in model.manifest.kinds if "sensors/gauge" in e.baselines)
        for model in (works_model, Model.load(run / "graph.onnx"))
    )
    assert [each.weights for each in after.links] == [each.weights for each in before.links] != []


def test_evaluate_judges_the_site_as_a_whole(works, tmp_path, capsys):
    plant = Waterworks(1, HISTORY)
    stream = plant.run(8 * HOUR)
    plant.forge["tank"] = eased(0.5)
    log = write_log(tmp_path / "later.jsonl", stream + plant.run(8 * HOUR))
    assert main(["evaluate", str(works / "model.onnx"), str(log), "--json"]) == 0
    alarms = json.loads(capsys.readouterr().out)["incidents"]["alarm_spans"]
    assert [each["name"] for each in alarms] == ["tank"]


def series(name, times, values):
    pace = float(np.median(np.diff(times)))
    return Series(name, "", (Field("x"),), (0,), pace, times, values[:, None])


@pytest.mark.parametrize(("pace", "lag"), [(60, 1), (60, -1), (60, 25), (20, 7), (170, 3)])
def test_training_and_the_gateway_see_a_witness_alike(pace, lag):
    generator = np.random.default_rng(pace + lag)
    times = [BOOTED + np.arange(start, 30_000, step, dtype=float) for start, step in ((0, 60), (lag, pace))]
    times = [each[generator.random(len(each)) > 0.03] for each in times]
    own, other = (
        series(name, each, generator.normal(size=len(each))) for name, each in zip("ab", times, strict=True)
    )
    witnesses = as_witness(own, own, 0), as_witness(own, other, 0)
    party = Party("a", None, replace(Baseline(60.0), witnesses=witnesses), 0.0)
    party.witnesses, seen = [Slot(), Slot()], []
    arrivals = [
        (time, at, value)
        for at, e in enumerate((own, other))
        for time, (value,) in zip(e.times, e.values, strict=True)
    ]
    for time, at, value in sorted(arrivals):
        party.witnesses[at].note(value, time)
        seen += [] if at else [party.inputs(time, time)]
    expected = [
        views(own, own, 0, witnesses[0]),
        views(own, other, 0, witnesses[1]),
        calendar(own.times, None),
    ]
    np.testing.assert_allclose(seen, np.hstack(expected), atol=1e-6)


def test_on_a_large_site_each_field_finds_its_partner():
    generator, times = np.random.default_rng(0), BOOTED + 60.0 * np.arange(2000)
    site = {}
    for number in range(400):
        shared = np.convolve(generator.normal(size=2009), np.ones(10), "valid")
        for side, sign in (("a", 1), ("b", -1)):
            site[f"{number}{side}"] = series(
                f"{number}{side}", times, sign * shared + generator.normal(size=2000)
            )
    found = find_candidates(site, None, 0)
    assert sum((f"{number}b", 0) in found[f"{number}a", 0] for number in range(400)) >= 380
    assert max(map(len, found.values())) < 5
