"""Payloads as small devices really print them."""

import pytest

from tests.edge.input.decoding import Reader
from tests.edge.input.feeding import Feeder, Planned
from tests.models import LIMIT, model_of


@pytest.mark.parametrize("word", ["nan", "NaN", "-nan", "-nan(ind)", "ovf"])
def test_a_failed_sensor_is_missing_and_does_not_hide_the_others(word):
    feeder = Feeder(model_of("a b"))
    payload = f'{{"a": {LIMIT}, "b": {word}, "note": "a \\"nan\\" here"}}'
    feeder.send("sensors/p", payload)
    (verdict,) = feeder.answers()
    assert verdict.label == "unknown"
    assert Reader().shown("t", payload) == [{"a": LIMIT, "b": None, "note": 'a "nan" here'}]


@pytest.mark.parametrize("word", ["inf", "-Infinity"])
def test_an_infinity_is_flagged(word):
    feeder = Feeder(model_of("a"))
    feeder.send("sensors/p", f'{{"a": {word}}}')
    assert feeder.answers()[0].label == "unknown"


@pytest.mark.parametrize("padding", ["\0", "\r\n\0\0\0"])
@pytest.mark.parametrize(
    ("kind", "payload"), [("json", '{"a": 1.5}'), ("tags", "1.5"), ("influx", "m a=1.5")]
)
def test_a_closing_nul_changes_nothing(kind, payload, padding):
    plain, padded = (Feeder(model_of("a"), format=kind) for _ in range(2))
    plain.send("sensors/p/a", payload)
    padded.send("sensors/p/a", payload + padding)
    assert padded.rows() == plain.rows() == [{"a": 1.5}]
    assert padded.out == plain.out


@pytest.mark.parametrize("kind", ["json", "tags", "influx"])
def test_empty_payloads_and_presence_hold_no_telemetry(kind):
    feeder = Feeder(model_of("a"), format=kind)
    for level, payload in (("x", ""), ("x", "\0"), ("LWT", "Online"), ("status", '"offline"')):
        feeder.send(f"sensors/p/{level}", payload)
    assert feeder.answers() == []
    assert feeder.counters()["messages_ignored"] == 4


def test_a_status_that_is_a_reading_is_kept_and_other_words_are_rejected():
    for feeder, word in (
        (Planned(format="tags"), "running"),
        (Feeder(model_of("status"), format="tags"), "offline"),
    ):
        feeder.send("sensors/p/status", word)
        assert feeder.rows() == [{"status": word}]
    assert "not JSON" in Feeder(model_of("a")).send("sensors/p", "banana")[0].error


def test_lines_of_one_scan_make_one_row():
    feeder = Planned()
    for second in range(5):
        time = f"{1767596794 + second}000000000"
        for node, name in enumerate(("pressure", "flow")):
            feeder.send("t", rf'opcua,host=pc,id=ns\=3;i\={node} {name}={second},Quality="OK (0x0)" {time}')
        feeder.send("m", f"modbus,name=plc,type=holding_register pressure={second} {time}")
        feeder.send("m", f"modbus,name=plc,type=coil valve={second % 2}i {time}")
        feeder.now += 1
    rows = feeder.rows()
    assert [(row["pressure"], row["flow"]) for row in rows if "valve" not in row] == [
        (n, n) for n in range(5)
    ]
    assert [(row["pressure"], row["valve"]) for row in rows if "valve" in row] == [
        (n, n % 2) for n in range(5)
    ]
