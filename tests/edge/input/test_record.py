"""`cps-edge record`, through a real mosquitto."""

import json
import signal
import stat
from pathlib import Path

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.input.log import LogReader
from tests.brokers import free_port, wait_for
from tests.edge.input.sparkplug_node import EdgeNode


def logged(path):
    return list(LogReader().messages(path)) if path.exists() else []


@pytest.fixture
def log(tmp_path):
    return tmp_path / "site.jsonl"


def test_it_keeps_every_message_as_it_came_and_for_its_owner_alone(broker, start_edge, log):
    broker.publish("hall/door", ["open"], retain=True)
    recorder = start_edge("record", "--broker", broker.url, "--rows", 5, "-o", log).wait_log("Listening")
    payloads = [b'{"a": 1}', b"{", b"\xff\x00\n", "Öl\n\u2028".encode()]
    broker.publish("cps/gw/status", ["ours"])
    broker.publish("plant/x", [*payloads, b"one too many"])
    assert recorder.wait() == 0
    assert [(each.topic, each.payload, each.retained) for each in logged(log)] == [
        ("hall/door", b"open", True),
        *(("plant/x", each, False) for each in payloads),
    ]
    assert json.loads(log.read_bytes().splitlines()[0])["cps_log"] == 1
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_outlasts_its_terminal_and_stops_cleanly_on_a_signal(broker, start_edge, log, stop):
    recorder = start_edge("record", "--broker", broker.url, "-o", log).wait_log("Listening")
    recorder.process.send_signal(signal.SIGHUP)
    broker.publish("sensors/x", [{"a": 1}, {"a": 2}])
    wait_for(lambda: len(logged(log)) == 2 or recorder.process.poll() is not None)
    recorder.process.send_signal(stop)
    assert recorder.wait() == 0
    assert "Recorded 2 messages" in recorder.stderr


def test_a_reconnect_loses_no_message(start_broker, start_edge, log):
    broker = start_broker("persistence true")
    recorder = start_edge("record", "--broker", broker.url, "-o", log).wait_log("Listening")
    broker.publish("sensors/x", range(50))
    wait_for(lambda: len(logged(log)) == 50)
    recorder.process.send_signal(signal.SIGSTOP)
    broker.restart()
    broker.publish("sensors/x", range(50, 100))
    recorder.process.send_signal(signal.SIGCONT)
    wait_for(lambda: broker.log.read_text().count("New client connected") > 1)
    wait_for(lambda: broker.publish("sensors/x", [100]) or logged(log)[-1].payload == b"100")
    assert {int(each.payload) for each in logged(log)} == set(range(101))


def test_it_overwrites_nothing_and_leaves_no_empty_file(broker, log, capsys):
    for url, message in ((broker.url, "nothing came"), (f"127.0.0.1:{free_port()}", "127.0.0.1")):
        assert edge(["record", "--broker", url, "--seconds", "0.1", "-o", str(log)]) == 1
        assert message in capsys.readouterr().err
        assert not log.exists()
    log.write_text("kept")
    assert edge(["record", "--broker", broker.url, "-o", str(log)]) == 1
    assert log.read_text() == "kept"


def test_it_asks_for_a_rebirth_when_the_config_allows_it(broker, start_edge, tmp_path):
    (tmp_path / "c.toml").write_text('[input]\nformat = "sparkplug"\nrebirth = true\n')
    node, peer = EdgeNode({"a": "INT8"}), broker.collect("spBv1.0/+/NCMD/#")
    start_edge("record", "--broker", broker.url, "--config", tmp_path / "c.toml").wait_log("Listening")
    topic, payload = node.data({"a": 1})
    peer.publish(topic, [payload])
    assert wait_for(lambda: peer.messages)[0].topic == "spBv1.0/plant/NCMD/gw1"


@pytest.fixture
def strict_broker(start_broker, tmp_path):
    """It refuses a subscription outside sensors/ and controllers/, as EMQX refuses `#`."""
    rules = [
        {"acltype": "subscribePattern", "topic": f"{e}/#", "allow": True} for e in ("sensors", "controllers")
    ]
    security = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True, "subscribe": False},
        "roles": [{"rolename": "plant", "acls": rules}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "plant"}]}],
        "anonymousGroup": "all",
    }
    (tmp_path / "security.json").write_text(json.dumps(security))
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"))
    return start_broker(f"plugin {plugin}\nplugin_opt_config_file {tmp_path}/security.json")


def test_where_every_topic_is_denied_it_falls_back_and_check_names_the_option(
    strict_broker, log, capsys, caplog, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    strict_broker.publish("sensors/x", [{"a": 1}], retain=True)
    assert edge(["record", "--broker", strict_broker.url, "--rows", "1", "-o", str(log)]) == 0
    assert [each.topic for each in logged(log)] == ["sensors/x"]
    assert "Trying sensors/# and controllers/#" in caplog.text
    assert edge(["check", "--broker", strict_broker.url]) == 1
    assert "name the plant's topics with --topic" in capsys.readouterr().err
