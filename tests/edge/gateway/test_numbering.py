"""What lets a reader of alerts know what it has missed."""

import time

from cps_edge.input.clock import parse_time
from tests.plant import NORMAL_RECORD

ALERTS, STATUS = "cps/gw/alerts", "cps/gw/status"


def test_alerts_are_numbered_through_a_stop_and_anew_after_a_crash(broker, start_edge, model, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("status_seconds = 0.1\n[alerts]\nsilent_after = 1\n")
    peer = broker.collect(ALERTS, STATUS)

    def run_until_silence(source):
        gateway = start_edge(
            "run", "--broker", broker.url, "--model", model, "--id", "gw", "--config", config
        )
        gateway.online()
        before = time.time()
        broker.publish(source, [NORMAL_RECORD] * 5)
        silent = peer.wait_until(lambda each: each["source"] == source, ALERTS)
        assert before - 0.01 <= parse_time(silent["last_heard"]) <= parse_time(silent["started"]) - 0.99
        latest = {key: peer.json(ALERTS)[-1][key] for key in ("sequence", "number")}
        peer.wait_until(lambda each: each.get("latest_alert") == latest, STATUS)
        return gateway

    assert run_until_silence("sensors/a").stop() == 0
    run_until_silence("sensors/b").kill()
    run_until_silence("sensors/c")
    numbers = {}
    for each in peer.json(ALERTS):
        numbers.setdefault(each["sequence"], []).append(each["number"])
    assert len(numbers) == 2
    assert all(each == list(range(1, len(each) + 1)) for each in numbers.values())
