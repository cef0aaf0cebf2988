"""WebSockets, TLS as users set it up, and brokers that lack something."""

import json
import random
import ssl
import subprocess
import tracemalloc
from types import SimpleNamespace

import pytest

from cps_edge.cli.main import main
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.credentials import tls_context
from cps_edge.mqtt.failures import ConnectionFailed
from cps_edge.mqtt.settings import BrokerSettings
from tests.brokers import free_port, program
from tests.edge.gateway.rig import ALERTS, STATUS, VERDICTS, attacks, counted, labels, normal, refs


@pytest.fixture(params=["ws", "wss"])
def over_websocket(request, start_broker, certificates):
    """A broker with a second listener, and the flags that lead there."""
    port = free_port()
    lines, flags = [f"listener {port} 127.0.0.1", "protocol websockets", "socket_domain ipv4"], []
    if request.param == "wss":
        lines += [f"certfile {certificates.server_cert}", f"keyfile {certificates.server_key}"]
        flags = ["--ca-file", certificates.ca]
    return start_broker("\n".join(lines)), ["--broker", f"{request.param}://127.0.0.1:{port}", *flags]


def test_run_record_and_replay_work_over_a_websocket(over_websocket, gateway, start_edge, tmp_path):
    broker, flags = over_websocket
    peer = broker.collect(VERDICTS, STATUS)
    edge, recorder = gateway(broker, *flags), start_edge("record", *flags, "--rows", 100)
    edge.online()
    recorder.wait_log("Listening")
    records = [each | {"id": f"{each['id']:0{1 + 2 * each['id']}}"} for each in normal(100)]
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps(each) + " " * 70_000 * (each is records[9]) + "\n" for each in records)
    )
    assert main(["replay", str(tmp_path / "in.jsonl"), "--rate", "5000", *flags]) == 0
    assert [each["ref"] for each in peer.wait(100, VERDICTS)] == [each["id"] for each in records]
    assert (recorder.wait(), recorder.stdout.count("setpoint")) == (0, 100)
    assert edge.stop() == 0
    # A last will would have no counters.
    assert broker.collect(STATUS).wait()[0]["counters"]["connections"] == 1


def test_a_port_of_the_other_kind_is_named(over_websocket):
    broker, (_, url, *_) = over_websocket
    with pytest.raises(ConnectionFailed, match="did not open a WebSocket"):
        Client(BrokerSettings(broker=f"ws://127.0.0.1:{broker.port}"))
    with pytest.raises(ConnectionFailed, match="ws://"):
        Client(BrokerSettings(broker=url.split("//")[1], protocol="5"))


def test_an_oversize_message_in_one_websocket_frame_is_skipped_without_being_held(over_websocket):
    broker, (_, url, *ca) = over_websocket
    with Client(BrokerSettings(broker=url, ca_file=ca[1] if ca else None), max_payload=200_000) as client:
        client.subscribe(["a"])
        peer, heard = broker.collect(), []
        payloads = [bytes(3_000_000), random.Random(0).randbytes(199_000), b"1"]
        peer.publish("a", payloads)
        tracemalloc.start()
        while len(heard) < 3:
            peer.publish("b", [b""])  # mosquitto 2.0.11 writes 4 kB to a WebSocket each time it wakes.
            heard += client.receive(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [each.payload for each in heard] == [bytes(200_001), *payloads[1:]]
    assert peak < 2_000_000


def test_a_ca_made_as_mosquittos_manual_says_is_trusted_on_any_python(start_broker, tmp_path):
    """It has no key usage, and the broker's name is only in its subject."""
    commands = [
        "req -new -x509 -days 9 -extensions v3_ca -keyout ca.key -out ca.crt -nodes -subj /CN=ca",
        "req -new -keyout server.key -out server.csr -nodes -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 9",
    ]
    for command in commands:
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)
    ca, cert, key = (str(tmp_path / name) for name in ("ca.crt", "server.crt", "server.key"))
    broker = start_broker(tls=SimpleNamespace(ca=ca, server_cert=cert, server_key=key))
    settings = BrokerSettings(broker=f"localhost:{broker.port}", ca_file=ca, cert_file=cert, key_file=key)
    with Client(settings) as client:
        client.publish("a", b"1")
    context = tls_context(settings)
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert context.verify_flags == ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN


@pytest.mark.parametrize(
    ("config", "note"),
    [
        ("retain_available false", "retains nothing"),
        ("max_qos 0", "only QoS 0"),
        ("retain_available false\nmax_qos 0\nmax_inflight_messages 1", "only QoS 0"),
    ],
    ids=["no retain", "no QoS 1", "neither"],
)
def test_what_the_broker_announces_is_honoured(start_broker, gateway, config, note):
    broker = start_broker(config)
    peer = broker.collect(VERDICTS, ALERTS, STATUS, qos=0)
    edge = gateway(broker).online()
    peer.publish("sensors/tank", attacks(20), qos=0)
    assert counted(peer, verdicts=20)["connections"] == 1
    assert (refs(peer), peer.json(ALERTS)[0]["attack"], labels(peer)) == (list(range(20)), True, set())
    assert note in peer.json(STATUS)[-1]["notes"][-1]
    edge.kill()
    peer.wait_until(lambda each: each["state"] == "offline", STATUS)
