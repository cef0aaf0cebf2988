"""From bytes to verdicts and alerts, with trained models."""

import json
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from cps_edge.detect.detector import Detector
from cps_edge.detect.mutes import Mute
from cps_edge.detect.verdict import Verdict
from cps_edge.errors import UserError
from cps_edge.input.record import Message, Rejection
from cps_edge.input.settings import InputSettings
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline
from tests.edge.input.feeding import Feeder
from tests.models import LIMIT, model_of
from tests.plant import ATTACK_RECORD, NORMAL_RECORD, START, tank, train

LATER = datetime(2100, 1, 1, tzinfo=UTC)


def messages_of(rows, topic="tank"):
    return [
        Message(topic, json.dumps(row | {"id": n}).encode(), START + n, monotonic=n)
        for n, row in enumerate(rows)
    ]


def pipeline_of(model, **settings):
    return Pipeline(InputSettings(**settings), Model.load(model))


def answers(pipeline, messages):
    return [each.answer for each in pipeline.process(messages)]


def opened(results):
    return [alert for each in results for alert in each.alerts if alert.state == "open"]


@pytest.fixture
def score(model):
    def score_one(values, **mute):
        pipeline = pipeline_of(model)
        pipeline.mutes = [Mute(until=LATER, **mute)] if mute else ()
        return pipeline.process(messages_of([values]), until=np.inf)[0].answer

    return score_one


def test_only_an_attack_has_reasons(score):
    normal, attack = score(NORMAL_RECORD), score(ATTACK_RECORD)
    assert (normal.label, normal.attack, normal.reasons) == ("normal", False, ())
    assert (attack.label, attack.attack, attack.closest) == ("tamper", True, None)
    (reason,) = attack.reasons
    assert (reason.field, reason.value, reason.normal, reason.check) == ("setpoint", 80, (20, 25), "range")
    assert reason.expected[0] < 20 < 25 < reason.expected[1] < 30


@pytest.mark.parametrize(
    ("change", "field"), [({"flow": 50}, "flow"), ({"mode": "off"}, "mode"), ({"setpoint": 22}, "setpoint")]
)
def test_behaviour_that_fits_no_class_is_unknown(score, change, field):
    verdict = score(NORMAL_RECORD | change)
    assert (verdict.label, verdict.attack) == ("unknown", True)
    assert verdict.closest in ("tamper", "spoof")
    assert (field, change[field]) in [(reason.field, reason.value) for reason in verdict.reasons]


def test_values_that_are_each_normal_can_contradict_one_another(score):
    verdict = score(NORMAL_RECORD | {"pump": 0})
    assert {reason.field for reason in verdict.reasons} == {"pump", "flow"}


def test_rejections_keep_their_place_among_verdicts(model):
    outcomes = answers(pipeline_of(model), messages_of([{}, NORMAL_RECORD, {}, ATTACK_RECORD, {}]))
    assert [each.ref for each in outcomes] == [0, 1, 2, 3, 4]
    assert [isinstance(each, Rejection) for each in outcomes] == [True, False, True, False, True]


@pytest.mark.parametrize("mute", [{"source": "tank"}, {"label": "tamper"}, {"field": "setpoint"}])
def test_a_muted_attack_is_still_reported_and_marked(score, mute):
    verdict = score(ATTACK_RECORD, **mute)
    assert (verdict.label, verdict.attack, verdict.muted) == ("tamper", True, True)


@pytest.mark.parametrize(
    "mute", [{"source": "other"}, {"label": "spoof"}, {"source": "other", "field": "setpoint"}]
)
def test_a_mute_covers_nothing_else(score, mute):
    assert not score(ATTACK_RECORD, **mute).muted


def test_other_fields_stay_watched_beside_a_muted_one(score):
    verdict = score(ATTACK_RECORD | {"mode": "off"}, field="setpoint")
    assert (verdict.label, verdict.muted, verdict.reasons[0].field) == ("unknown", False, "mode")


def test_a_misspelt_mute_is_an_error(model):
    with pytest.raises(UserError, match="'set point'; the model has"):
        Mute(field="set point", until=LATER).check_against(Model.load(model).manifest)


@pytest.mark.parametrize("seed", range(3))
def test_how_a_stream_is_batched_changes_no_verdict_or_alert(context_model, seed):
    messages = messages_of(tank(600, seed=seed, attacks=("replay", "spoof")).to_dict("records"))
    whole = pipeline_of(context_model).process(messages)
    pipeline = pipeline_of(context_model)
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(600, size=80)), 600]
    pieces = [result for start, end in pairwise(cuts) for result in pipeline.process(messages[start:end])]
    assert [(e.verdict, list(e.alerts)) for e in pieces] == [(e.verdict, list(e.alerts)) for e in whole]
    assert {"replay", "spoof"} <= {each.verdict.label for each in whole}


@pytest.mark.parametrize("disturbance", ["restart", "gap"])
def test_restarts_and_gaps_raise_no_attack_by_themselves(context_model, disturbance):
    messages = messages_of(tank(3000, seed=7, attacks=()).to_dict("records"))
    pipeline, added = pipeline_of(context_model), 0
    undisturbed = answers(pipeline_of(context_model), messages)
    for start in range(0, 3000, 100):
        pipeline = pipeline_of(context_model) if disturbance == "restart" else pipeline
        verdicts = answers(pipeline, messages[start : start + 40])
        added += sum(each.attack and not undisturbed[each.ref].attack for each in verdicts)
    assert added <= 4  # Of 1,200 records, and a third of the budget for false alarms.


@pytest.mark.parametrize(
    "topics", [["sensors/tank"], ["sensors/tank", "controllers/tank"]], ids=["whole", "joined"]
)
def test_a_backlog_that_carries_no_times_is_no_flood(context_model, topics):
    feeder = Feeder(Model.load(context_model))
    for n, row in enumerate(
        tank(300, seed=7, attacks=()).drop(columns=["timestamp", "state"]).to_dict("records")
    ):
        parts = [dict(list(row.items())[at :: len(topics)]) for at in range(len(topics))]
        feeder.now += 61 if n == 200 else 0 if 200 < n <= 260 else 1
        for topic, part in zip(topics, parts, strict=True):
            feeder.send(topic, part)
    assert [each.attack for each in feeder.answers()[200:]] == [False] * 100


@pytest.mark.parametrize("jump", [86_400, -86_400])
def test_a_jump_of_the_wall_clock_neither_ages_held_values_nor_costs_context(jump):
    feeder = Feeder(model_of("a b", context=True), join={"stale": 60})
    feeder.take([Message("controllers/p", b'{"b": 5}', START)])
    for n in range(10):
        feeder.take([Message("sensors/p", b'{"a": %d}' % n, START + n + jump * (n >= 5), monotonic=n + 0.1)])
    assert [type(each) for each in feeder.answers()] == [Verdict] * 10
    assert feeder.counters()["context_restarts"] == 0


def test_a_lasting_attack_hides_no_other(model):
    results = pipeline_of(model).process(
        messages_of([ATTACK_RECORD] * 50 + [ATTACK_RECORD | {"mode": "off"}] * 5)
    )
    assert [reason.field for reason in results[-1].verdict.reasons] == ["setpoint", "mode"]
    assert [(each.label, each.fields) for each in opened(results)] == [
        ("tamper", ("setpoint",)),
        ("unknown", ("mode",)),
    ]


def test_one_stream_over_two_topics_has_the_incidents_of_one(context_model):
    messages = messages_of(tank(1000, seed=3, attacks=("replay", "spoof")).to_dict("records"))

    def times():
        return [each.time for each in opened(pipeline_of(context_model, streams="one").process(messages))]

    together = times()
    for message in messages[::2]:
        message.topic = "controller"
    assert times() == together != []


def test_a_stray_record_does_not_claim_the_stream_of_the_real_plant(context_model):
    rows = tank(50, attacks=()).to_dict("records")
    messages = messages_of(rows[:1], "sensors/test") + messages_of(rows, "sensors/tank")
    assert [type(each) for each in answers(pipeline_of(context_model), messages)] == [Verdict] * 51


def test_reloading_the_same_model_keeps_the_context_and_the_incidents(context_model):
    pipeline = pipeline_of(context_model)
    messages = messages_of(tank(400).to_dict("records"))
    undisturbed = pipeline_of(context_model).process(messages)[160:]
    assert opened(pipeline.process(messages[:160]))
    earlier, pipeline = pipeline, pipeline_of(context_model)
    assert pipeline.take_over(earlier) == []
    assert [(e.verdict, e.alerts) for e in pipeline.process(messages[160:])] == [
        (e.verdict, e.alerts) for e in undisturbed
    ]


@pytest.mark.parametrize("dead", [None, "Bad", "oops"])
def test_one_dead_field_hides_no_attack_on_another_and_is_never_called_normal(model, dead):
    rows = [NORMAL_RECORD | {"flow": dead}] * 5 + [ATTACK_RECORD | {"flow": dead}] * 20
    results = pipeline_of(model).process(messages_of(rows))
    assert all(isinstance(each.answer, Rejection) and "flow" in each.answer.error for each in results[:5])
    assert {(each.answer.attack, each.answer.missing) for each in results[5:]} == {(True, ("flow",))}
    assert [each.fields for each in opened(results)] == [("setpoint",)]


def test_a_bug_costs_one_record_and_only_its_own_batch_the_past(context_model, monkeypatch, caplog):
    messages = messages_of(tank(300, seed=7, attacks=()).to_dict("records"))
    expected, verdict = answers(pipeline_of(context_model), messages), Detector.verdict
    monkeypatch.setattr(
        Detector,
        "verdict",
        lambda self, record, found: 1 / (record.ref != 100) and verdict(self, record, found),
    )
    pipeline = pipeline_of(context_model)
    found = [each for at in range(0, 300, 30) for each in answers(pipeline, messages[at : at + 30])]
    assert found[:90] + found[120:] == expected[:90] + expected[120:]
    assert [each.ref for each in found if isinstance(each, Rejection)] == [100]
    assert "ZeroDivisionError" in found[100].error
    assert caplog.text.count("a bug in cps-edge") == 1


@pytest.mark.parametrize("missed", [1, 50])
def test_a_missed_poll_does_not_hide_a_jump_of_a_drifting_field(tmp_path, missed):
    random, count = np.random.default_rng(0), 2100
    wear = (50 + np.arange(count) / 300 + random.normal(0, 0.01, count)).round(3)
    table = pd.DataFrame(
        {"timestamp": START + 10 * np.arange(count), "wear": wear, "flow": random.normal(9, 1, count)}
    )
    rows = table[2000:].to_dict("records")
    rows = [*rows[:40], *(row | {"wear": 5000} for row in rows[40 + missed :])]
    verdicts = answers(pipeline_of(train(table[:2000], tmp_path)), messages_of(rows))
    assert verdicts[40].attack
    assert verdicts[40].reasons[0].field == "wear"


def test_an_old_retained_value_does_not_replace_the_live_one_at_a_reconnect():
    feeder = Feeder(model_of("setpoint level"))
    feeder.send("controllers/p", {"setpoint": 5}, retained=True)
    feeder.send("controllers/p", {"setpoint": LIMIT})
    for n in range(80):
        if n == 10:
            feeder.send("controllers/p", {"setpoint": 5}, retained=True)
        feeder.send("sensors/p", {"level": n}, after=1)
    assert all(each.attack for each in feeder.answers())
    assert "close" not in [each.state for each in feeder.alerts()]


def test_a_retained_value_with_a_later_time_of_its_own_is_taken():
    feeder = Feeder(model_of("setpoint level"))
    feeder.send("controllers/p", {"setpoint": 5, "ts": START})
    feeder.send("controllers/p", {"setpoint": 6, "ts": START + 0.1}, retained=True)
    feeder.send("sensors/p", {"level": 1, "ts": START + 0.2})
    assert feeder.rows() == [{"setpoint": 6, "level": 1}]


@pytest.mark.parametrize("attacked", ["sensors/boiler", "sensors/skid"])
def test_where_unrelated_topics_make_one_row_neither_hides_the_others_value(attacked):
    feeder = Feeder(model_of("level flow pressure temp gas"), mapping=[{"source": "plant"}])
    for n in range(10):
        for topic, values in (
            ("sensors/skid", {"level": n, "flow": 4, "pressure": 3.2}),
            ("sensors/boiler", {"temp": 7, "gas": n, "pressure": 1.5}),
        ):
            feeder.send(
                topic, values | ({"pressure": LIMIT} if topic == attacked and n > 4 else {}), after=0.1
            )
    assert {each.source for each in feeder.answers()} == {"plant"}
    assert [each.fields for each in feeder.alerts()][:1] == [("pressure",)]
