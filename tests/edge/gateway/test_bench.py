import json

import pytest

from cps_edge.cli.main import main
from cps_edge.tools.bench.machine import board_name, throttling
from tests.edge.gateway.rig import normal
from tests.stored.test_stored_site import MODEL, SITE


@pytest.fixture
def bench(model, capsys):
    def bench(*flags):
        status = main(["bench", "--model", str(model), "--seconds", "0.1", *map(str, flags)])
        return status, *capsys.readouterr()

    return bench


def test_every_stage_is_measured_and_the_broker_is_left_as_it_was(bench, broker, gateway):
    peer = broker.collect("#")
    live = gateway(broker, "--topic", "#").online()
    status, out, _ = bench("--broker", broker.url, "--json")
    stages = json.loads(out)["stages"]
    assert (status, list(stages)) == (0, ["inference", "record path", "round trip"])
    for figures in stages.values():
        assert 0 < figures["p50_ms"] <= figures["p99_ms"]
        assert min(figures["per_second"], figures["cpu_us"], figures["memory_mb"]) > 0
    live.stop()
    assert "Stopped after 0 verdicts" in live.stderr
    others = {each.topic for each in peer.messages if not each.topic.startswith("cps-bench/")}
    assert others - {"cps/gw/probe"} == {"cps/gw/status"}
    late = broker.collect("cps-bench/#", "last")
    late.publish("last", [1])
    assert late.wait(1, "last") == late.json()


def test_limits_decide_the_exit_status(bench):
    assert bench("--max-p99", 1e6, "--min-rate", 0.001)[0] == 0
    status, out, _ = bench("--max-p99", 1e6, "--min-rate", 1e12, "--max-memory", 1)
    assert (status, [line.split()[:2] for line in out.splitlines()[-3:]]) == (
        1,
        [["PASS", "--max-p99"], ["FAIL", "--min-rate"], ["FAIL", "--max-memory"]],
    )


def test_records_that_get_no_verdict_are_not_measured(bench, tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in normal(5)))
    assert bench("--records", path)[0] == 0
    path.write_text('{"other": 1}\n')
    status, _, err = bench("--records", path)
    assert (status, "not every record suits this model" in err) == (1, True)


@pytest.mark.parametrize("records", [(), ("--records", SITE / "log.jsonl")], ids=["made up", "from a log"])
def test_a_site_of_several_kinds_with_a_plan_is_measured(records, broker, capsys):
    flags = ["--model", MODEL, "--seconds", 0.1, "--broker", broker.url, "--json", *records]
    assert main(["bench", *map(str, flags)]) == 0
    assert list(json.loads(capsys.readouterr().out)["stages"]) == ["inference", "record path", "round trip"]


def test_a_raspberry_pi_is_named_with_its_throttling(tmp_path):
    assert throttling(tmp_path) is None
    flags = tmp_path / "sys/devices/platform/soc/soc:firmware/get_throttled"
    model = tmp_path / "proc/device-tree/model"
    for path, text in ((flags, "0\n"), (model, "Raspberry Pi 4 Model B Rev 1.4\0")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert board_name(tmp_path).startswith("Raspberry Pi 4 Model B Rev 1.4 (")
    assert throttling(tmp_path) == []
    flags.write_text("50004\n")
    assert throttling(tmp_path) == ["under-voltage since boot", "throttled now"]
