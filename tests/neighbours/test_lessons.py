"""Lessons on a site whose devices vouch for each other, from a gateway's evidence to the next model."""

import json

import pytest

from cps_edge.model.session import Model
from cps_train.cli.main import main
from tests.neighbours.waterworks import DAY, HOUR, Shift


@pytest.fixture
def teach(works, works_model, tmp_path):
    """Plays an event to a gateway, and teaches the run its evidence. Returns the new model."""

    def taught(event, answer, status=0):
        shift = Shift(works_model, evidence=str(tmp_path / "evidence"))
        event(shift)
        files = [tmp_path / "evidence" / each.evidence for each in shift.opened()]
        words = [word for each in files for word in ("--incident", str(each), answer)]
        assert main(["update", str(works / "run"), *words, "-o", str(tmp_path / "run")]) == status
        return None if status else Model.load(tmp_path / "run/graph.onnx", serving=True)

    return taught


def offset(device, by, hours, then=6):
    def event(shift):
        shift.plant.forge[device] = shifted(by)
        shift.run(hours * HOUR)
        if then:
            shift.plant.forge.clear()
            shift.run(then * HOUR)

    return event


def stop_level(value, minutes=20):
    def event(shift):
        shift.run_until(lambda plant: not plant.told and plant.level > 5)
        shift.play([(shift.plant.now, "controllers/tank", {"stop_level": value})])
        shift.run(minutes * 60)
        shift.play([(shift.plant.now, "controllers/tank", {"stop_level": 6.0})])
        shift.run(HOUR)

    return event


def played(model, event, seed=2, config=None):
    shift = Shift(model, seed, config)
    event(shift)
    return shift


def account(shift):
    return [(each.source, each.label, each.started, each.severity) for each in shift.incidents()]


def test_a_quiet_lesson_marks_verdicts_and_is_not_about_the_witnesses(teach, works_model):
    model = teach(offset("gauge", 0.1, 1), "false")
    (lesson,) = model.manifest.lessons
    assert {each.source for each in lesson.marks} == {"sensors/gauge"}
    for seed in (2, 3):
        shift = played(model, offset("gauge", 0.1, 1), seed)
        flagged = [each for each in shift.rig.verdicts if each["attack"]]
        assert not shift.alerts
        assert {(each.get("muted"), each.get("lesson")) for each in flagged} == {(True, lesson.id)}


def test_what_outgrows_a_lesson_alerts_as_it_would_have(teach, works_model):
    model = teach(offset("gauge", 0.1, 1), "false")
    larger, longer, opposite = offset("gauge", 0.5, 1), offset("gauge", 0.1, 8), offset("gauge", -0.1, 1)
    for event in (larger, longer, opposite, offset("tank", 1.0, 1)):
        before = account(played(works_model, event))
        assert before
        assert account(played(model, event)) == before


def test_a_quiet_incident_opens_once_its_lesson_is_rolled_back(teach, works_model):
    shift = played(teach(offset("gauge", 0.1, 2), "false"), offset("gauge", 0.1, 1, then=0))
    assert not shift.alerts
    assert shift.rig.status()["open_patterns"] == {}
    shift.alerts += shift.rig.reload(works_model)
    shift.run(600)
    assert [each.source for each in shift.opened()] == ["sensors/gauge"]


def test_a_command_is_quiet_up_to_its_size_and_length(teach):
    model = teach(stop_level(8.0), "false")
    shift = played(model, stop_level(8.0))
    assert not shift.alerts
    assert [each["muted"] for each in shift.rig.verdicts if each["attack"]] == [True]
    for event in (stop_level(9.7), stop_level(1.0), stop_level(8.0, minutes=90)):
        assert [each.pattern for each in played(model, event).opened()] == ["setting-change"]


def test_a_named_command_comes_back_under_its_name_which_a_mute_can_use(teach):
    model = teach(stop_level(9.7), "overfill")
    assert [each.label for each in played(model, stop_level(9.5)).incidents()] == ["overfill"]
    assert [each.label for each in played(model, stop_level(1.0)).incidents()] == ["unknown"]
    mute = {"mute": [{"label": "overfill", "until": "2099-01-01T00:00:00Z"}]}
    assert not played(model, stop_level(9.5), config=mute).alerts


def test_an_accepted_command_is_normal(teach):
    shift = played(teach(stop_level(8.0), "new-normal"), stop_level(8.0, minutes=90))
    assert not [each for each in shift.rig.verdicts if each["attack"]]


def test_no_lesson_silences_an_engineers_rule(teach, capsys):
    def start_when_full(shift):
        shift.run_until(lambda plant: not plant.told and 5.3 < plant.level < 5.5)
        shift.play([(shift.plant.now, "controllers/tank", {"stop_level": 5.2})])
        shift.play([shift.plant.command(cmd=1)])
        shift.plant.now += 60
        shift.run(600)

    assert teach(start_when_full, "false").manifest.lessons == ()
    assert "an incident will open again" in capsys.readouterr().out


@pytest.mark.parametrize(("device", "by"), [("gauge", 0.1), ("tank", 0.5), ("tank", -2.0)])
def test_an_accepted_recalibration_is_not_accused_by_witnesses_and_is_still_guarded(teach, device, by):
    model = teach(offset(device, by, 6, then=0), "new-normal")
    shift = Shift(model, 2, forged={device: shifted(by)})
    shift.run(2 * DAY)
    assert not shift.alerts
    offset(device, 2 * by, 3)(shift)
    assert shift.incidents()[0].sources[0].endswith(device)


@pytest.mark.parametrize("level", [6.5, 7.0])
def test_an_accepted_setpoint_that_moves_the_plant_ends_its_alerts(teach, level):
    def raised(shift):
        shift.plant.stop_level = level
        shift.play([(shift.plant.now, "controllers/tank", {"stop_level": level})])
        shift.run(DAY)

    model = teach(raised, "new-normal")
    shift = played(model, raised)
    shift.run(DAY)
    assert not shift.alerts
    offset("tank", 1.0, 3)(shift)
    assert shift.incidents()[0].sources[0] == "tank"


def shifted(by):
    return lambda true: {name: round(each + by, 3) for name, each in true.items()}


def test_forgetting_a_new_normal_gives_back_the_very_same_model(teach, works_model, tmp_path):
    (lesson,) = teach(offset("gauge", 0.1, 6, then=0), "new-normal").manifest.lessons
    assert lesson.id in (tmp_path / "run/report.html").read_text("utf-8")
    assert main(["update", str(tmp_path / "run"), "--forget", "nothing"]) == 1
    assert main(["update", str(tmp_path / "run"), "--forget", lesson.id]) == 0
    assert json.loads((tmp_path / "run-2/run.json").read_text())["model"] == works_model.id
    assert lesson.id not in (tmp_path / "run-2/report.html").read_text("utf-8")
