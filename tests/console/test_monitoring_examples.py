"""The scripts in examples/monitoring."""

import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

from tests.brokers import PATIENCE, program
from tests.console.rig import ALERTS, ENDED, alert, status

EXAMPLES = Path(__file__).parents[2] / "examples/monitoring"


def metrics_of(sent, folder):
    command = [sys.executable, EXAMPLES / "prometheus.py", folder / "cps.prom"]
    subprocess.run(command, input=json.dumps(sent | {"id": "gw", "uptime": 1}), text=True, check=True)
    return (folder / "cps.prom").read_text()


def test_prometheus_has_series_for_a_limited_number_of_devices(tmp_path):
    sources = {"sensors/dead": {"state": "silent", "records": 7, "seconds_ago": 600.0}}
    sources |= {f"sensors/n{number}": {"state": "ok", "records": 1} for number in range(599)}
    metrics = metrics_of(status(sources=sources, watched_sources=700), tmp_path)
    assert 'cps_source_up{gateway="gw",source="sensors/dead"} 0\n' in metrics
    assert 'cps_source_silence_seconds{gateway="gw",source="sensors/dead"} 600.0\n' in metrics
    assert metrics.count("cps_source_up{") == 500
    assert 'cps_sources_unlisted{gateway="gw"} 200\n' in metrics


def test_prometheus_has_gauges_for_what_goes_down_as_well_as_up(tmp_path):
    sent = status(counters={"sparkplug_waiting": 3, "sparkplug_gaps": 1}, open_patterns={"frozen": 2})
    metrics = metrics_of(sent, tmp_path)
    assert "# TYPE cps_sparkplug_waiting gauge\n" in metrics
    assert "# TYPE cps_sparkplug_gaps_total counter\n" in metrics
    assert '# TYPE cps_open_patterns gauge\ncps_open_patterns{gateway="gw",pattern="frozen"} 2\n' in metrics


def test_the_ocsf_command_gets_what_was_sent_while_it_was_away_with_its_pattern(broker):
    example = runpy.run_path(str(EXAMPLES / "ocsf.py"))
    (line,) = (each for each in example["__doc__"].splitlines() if each.startswith("mosquitto_sub"))
    _, *flags = shlex.split(line.partition("|")[0].replace("BROKER", f"127.0.0.1 -p {broker.port}"))
    subscriber = [program("mosquitto_sub"), *flags]
    subprocess.run([*subscriber, "-E"], check=True, timeout=PATIENCE)
    broker.publish(ALERTS, [alert(pattern="frozen", sources=["sensors/tank", "pump"], recovered=ENDED)])
    found = example["finding"](
        json.loads(subprocess.check_output([*subscriber, "-C", "1"], timeout=PATIENCE))
    )
    assert found["finding_info"] == {"uid": "a1", "title": "frozen at sensors/tank", "types": ["frozen"]}
    assert found["resources"] == [{"name": "sensors/tank"}, {"name": "pump"}]
    assert found["end_time"] - found["start_time"] == 1_800_000
