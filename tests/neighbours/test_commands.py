"""What a command says, when it comes and what follows, from messages to alerts."""

import pytest

from cps_edge.input.clock import parse_time
from cps_edge.input.log import log_line
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_train.cli.main import main
from tests.edge.input.sparkplug_node import EdgeNode
from tests.edge.monitor.rig import BOOTED, Rig
from tests.neighbours.waterworks import DAY, HISTORY, HOUR, Shift, Waterworks, write_log
from tests.site import fit_and_export


def said(shift):
    return [(each.sources[0], each.pattern, each.findings.first.reason.check) for each in shift.incidents()]


@pytest.mark.parametrize(
    ("topic", "values", "expected"),
    [
        ("controllers/tank", {"stop_level": 9.7}, ("tank", "setting-change", "command")),
        ("controllers/pump", {"cmd": 0, "disable_interlock": 1}, ("pump", "unexpected-command", "command")),
        (
            "controllers/tank",
            {"stop_level": 6.6},
            ("tank", "setting-change", "command"),
        ),  # The config's limit
        ("controllers/pump", {"cmd": 7}, ("pump", "unexpected-command", "command")),
        ("controllers/gauge", {"offset": 2}, ("sensors/gauge", "unexpected-command", "command")),
    ],
)
def test_a_wild_or_new_command_alerts_at_once(works_model, topic, values, expected):
    shift = Shift(works_model)
    shift.play([(shift.plant.now, topic, values)])
    assert said(shift) == [expected]
    assert (shift.rig.verdicts[-1]["attack"], shift.rig.verdicts[-1]["pattern"]) == (True, expected[1])


def test_a_setpoint_near_the_known_ones_passes_and_ends_a_wild_ones_incident(works_model):
    shift = Shift(works_model)
    shift.play([(shift.plant.now, "controllers/tank", {"stop_level": 9.7})])
    shift.run(900)
    put_right = BOOTED + shift.plant.now
    shift.play([(shift.plant.now, "controllers/tank", {"stop_level": 6.1})])
    assert not shift.rig.verdicts[-1]["attack"]
    shift.run(HOUR)
    (incident,) = shift.incidents()
    assert (incident.state, parse_time(incident.recovered)) == ("close", put_right)


def test_a_start_when_the_tank_is_nearly_full_is_blamed_on_the_command(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: not plant.told and 5.5 < plant.level < 5.7)
    shift.plant.send(shift.plant.command(cmd=1))
    shift.run(2 * HOUR)
    assert said(shift) == [("pump", "unexpected-command", "timing")]
    assert "in the history came at" in shift.incidents()[0].reasons[0].detail
    assert shift.opened()[0].trend.commands[-1].values == {"cmd": 1}


def test_an_engineers_rule_goes_by_the_latest_setpoint(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: not plant.told and 5.3 < plant.level < 5.5)
    shift.play([(shift.plant.now, "controllers/tank", {"stop_level": 5.0})])
    shift.play([(shift.plant.now, "controllers/pump", {"cmd": 1})])
    assert said(shift) == [("pump", "unexpected-command", "rule")]
    assert shift.incidents()[0].severity == "critical"


def test_a_missing_response_alerts_on_a_timer_and_what_follows_is_the_same_incident(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: not plant.told and not plant.running and plant.level < 3.6)
    shift.plant.obeys = False
    shift.run_until(lambda plant: plant.told)
    shift.alerts += shift.rig.wait(1800)
    assert said(shift) == [("pump", "command-ignored", "response")]
    shift.plant.now += 1800
    shift.run(3 * HOUR)
    shift.plant.obeys = True
    shift.run(12 * HOUR)
    assert [(each.state, each.pattern) for each in shift.incidents()] == [("close", "command-ignored")]


def test_a_gateway_that_is_cut_off_does_not_take_that_for_a_missing_response(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: plant.told != plant.running)
    backlog = shift.plant.run(1800)
    shift.alerts += shift.rig.wait(1800, listening=False) + shift.rig.wait(1)
    shift.play((shift.plant.now + 1, topic, values) for _, topic, values in backlog)
    shift.run(HOUR)
    assert shift.incidents() == []


def test_a_poll_between_a_command_and_its_effect_is_no_attack(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: not plant.told and not plant.running and plant.level < 3.6)
    shift.plant.obeys = False
    shift.run_until(lambda plant: plant.told)
    shift.run(240)
    shift.plant.obeys = True
    shift.run(2 * HOUR)
    assert shift.alerts == []


def test_a_pump_that_starts_with_no_command_alerts(works_model):
    shift = Shift(works_model)
    shift.run_until(lambda plant: not plant.told and not plant.running and plant.level < 4)
    shift.plant.obeys, shift.plant.running = False, 1
    shift.run(600)
    assert [(source, check) for source, _, check in said(shift)] == [("pump", "response")]


def test_a_retained_command_is_not_given_again(works_model):
    shift = Shift(works_model)
    assert shift.rig.publish("controllers/tank", {"stop_level": 9.7}, retained=True) == []


def test_a_rule_that_names_nothing_is_refused(works, tmp_path, capsys):
    (tmp_path / "plant.toml").write_text((works / "plant.toml").read_text().replace('"level"', '"levle"'))
    log = write_log(tmp_path / "short.jsonl", Waterworks().run(DAY))
    assert main(["fit", str(log), "--config", str(tmp_path / "plant.toml"), "-o", str(tmp_path / "run")]) == 1
    assert "names 'levle' of 'tank', but it has 'level'" in capsys.readouterr().err


def test_a_topic_of_any_name_carries_commands_if_something_responds(tmp_path, capsys):
    stream = Waterworks().run(HISTORY)
    kept = {"controllers/pump": "sensors/panel", "sensors/pump": "sensors/pump"}
    log = write_log(
        tmp_path / "site.jsonl", [(time, kept[e], values) for time, e, values in stream if e in kept]
    )
    model = Model.load(fit_and_export(tmp_path, log))
    assert "Not covered" not in capsys.readouterr().out
    (alert,) = Rig(model).publish("sensors/panel", {"cmd": 1, "override": 1})
    assert (alert.pattern, alert.fields) == ("unexpected-command", ("override",))


def test_sparkplug_commands_are_watched_but_a_request_for_births_is_routine(tmp_path):
    node = EdgeNode({"level": "DOUBLE"})
    sent = [node.birth(), node.device_birth({"level": 5.0})]
    sent += [node.data({"level": 5 + number * 37 % 101 / 100}) for number in range(400)]
    lines = (log_line(Message(*each, BOOTED + number)) for number, each in enumerate(sent))
    (tmp_path / "site.jsonl").write_bytes(b"".join(lines))
    rig, library = Rig(Model.load(fit_and_export(tmp_path, tmp_path / "site.jsonl"))), node.library

    def command(name):
        metric = library.Metric(node.time, name, library.DataType.BOOLEAN, value=True)
        return rig.publish(
            "spBv1.0/plant/NCMD/gw1", library.NCmd(node.time, (metric,)).encode(include_dtypes=True)
        )

    assert command("Node Control/Rebirth") == []
    # A plain topic that is spelled like the device's name is not the device.
    assert [each.label for each in rig.publish("plant/gw1/pump3", {"level": 5.5})] == ["new-source"]
    (alert,) = command("Node Control/Reboot")
    assert (alert.source, alert.pattern, alert.fields) == (
        "plant/gw1",
        "unexpected-command",
        ("Node Control/Reboot",),
    )
