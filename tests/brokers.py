"""Brokers that tests start for themselves on free loopback ports, and the means to talk to them.

The helpers use paho directly, so that they check the gateway's own MQTT code from outside.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import paho.mqtt.client as paho
import pytest

PATIENCE = 180
"""Only a hang should use it up. Some waits are for a whole fit, on a machine that may be busy."""


def wait_for(condition, what="the condition"):
    """Poll until `condition()` is truthy, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return found or pytest.skip(f"{name} is not installed")


class Peer:
    """Another client of the broker. It publishes, and keeps what arrives on its filters."""

    def __init__(self, port, filters=(), *, tls=None, login=None, qos=1):
        self.messages, self._read = [], {}
        self._subscribed = threading.Event()
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.reconnect_delay_set(0.05, 0.2)
        if tls:
            client.tls_set(tls.ca, tls.client_cert, tls.client_key)
        if login:
            client.username_pw_set(*login)
        client.on_connect = lambda *_: filters and client.subscribe([(each, qos) for each in filters])
        client.on_subscribe = lambda *_: self._subscribed.set()
        client.on_disconnect = lambda *_: self._subscribed.clear()
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.connect("127.0.0.1", port)
        client.loop_start()
        wait_for(self._subscribed.is_set if filters else client.is_connected, "the broker to accept a peer")

    def publish(self, topic, payloads, *, qos=1, retain=False):
        """Publish each of a list of payloads (bytes, text or anything JSON), and wait until all are out."""
        sent = [
            self._client.publish(
                topic, each if isinstance(each, bytes | str) else json.dumps(each), qos, retain
            )
            for each in payloads
        ]
        for each in sent:
            each.wait_for_publish(PATIENCE)

    def json(self, topic_filter="#"):
        """The payloads that have arrived so far."""
        # Each is read once, since a wait asks for thousands of them a hundred times a second.
        seen, payloads = self._read.get(topic_filter, (0, []))
        new = self.messages[seen:]
        topics = {
            topic for topic in {each.topic for each in new} if paho.topic_matches_sub(topic_filter, topic)
        }
        payloads = payloads + [
            json.loads(each.payload) for each in new if each.payload and each.topic in topics
        ]
        self._read[topic_filter] = seen + len(new), payloads
        return payloads.copy()

    def forget(self):
        self.messages.clear()
        self._read.clear()

    def wait(self, count=1, topic_filter="#"):
        """All payloads so far, once there are at least `count`."""
        wait_for(
            lambda: len(self.messages) >= count and len(self.json(topic_filter)) >= count,
            lambda: f"{count} messages on {topic_filter}; there are {len(self.json(topic_filter))}",
        )
        return self.json(topic_filter)

    def wait_until(self, test, topic_filter="#"):
        """The first payload that passes `test`."""
        return wait_for(
            lambda: next(filter(test, self.json(topic_filter)), None),
            lambda: f"a matching message on {topic_filter}; the last is {self.json(topic_filter)[-1:]}",
        )

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


class Broker:
    """A real broker as a process. A subclass gives the `command`, and the line that it logs once `ready`."""

    ready = " running"

    def __init__(self, folder, tls=None):
        self.port = free_port()
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}"
        self.folder, self.log = folder, folder / "log"
        self.process, self.env = None, {}
        self._tls, self._peers = tls, []

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=os.environ | self.env, start_new_session=True
            )
        wait_for(lambda: self.ready in self.log.read_text() or self.process.poll() is not None, "the broker")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        """Stop cleanly, which saves sessions if the broker is set to."""
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def collect(self, *filters, **options):
        """A peer that is already subscribed."""
        self._peers.append(Peer(self.port, filters, tls=self._tls, **options))
        return self._peers[-1]

    def publish(self, topic, payloads, *, login=None, **options):
        peer = Peer(self.port, tls=self._tls, login=login)
        peer.publish(topic, payloads, **options)
        peer.close()

    def close(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for peer in self._peers:
            peer.close()


class Mosquitto(Broker):
    """With default settings but for `config`. With `tls`, it demands client certificates."""

    def __init__(self, folder, config="", *, tls=None):
        super().__init__(folder, tls)
        # As root, mosquitto would otherwise change to a user that cannot read the test's files.
        lines = ["user root", f"listener {self.port} 127.0.0.1", f"persistence_location {folder}/"]
        if tls:
            lines += [f"cafile {tls.ca}", f"certfile {tls.server_cert}", f"keyfile {tls.server_key}"]
            lines.append("require_certificate true")
        lines += [config, "" if "allow_anonymous" in config else "allow_anonymous true"]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.command = [program("mosquitto"), "-c", folder / "mosquitto.conf"]


class Aedes(Broker):
    def __init__(self, folder):
        super().__init__(folder)
        home = Path(__file__).with_name("aedes")
        if not (home / "node_modules").exists():
            pytest.skip(f"aedes is not installed; run `npm ci --ignore-scripts` in {home}")
        self.command = [program("node"), home / "broker.js", str(self.port)]


class RabbitMQ(Broker):
    """From the `bin` folder in CPS_RABBITMQ. Like aedes, it forbids verdicts about `forbidden`."""

    ready = "Server startup complete"

    def __init__(self, folder):
        super().__init__(folder)
        programs, epmd_port, self.websocket_port = Path(os.environ["CPS_RABBITMQ"]), free_port(), free_port()
        everyone = {"user": "guest", "vhost": "/", "read": ".*"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": "guest", "password": "guest", "tags": []}],
            "permissions": [everyone | {"write": ".*", "configure": ".*"}],
            "topic_permissions": [
                everyone | {"exchange": "amq.topic", "write": "^(?!.*verdicts.*forbidden)"}
            ],
        }
        (folder / "definitions.json").write_text(json.dumps(definitions))
        (folder / "plugins").write_text("[rabbitmq_mqtt, rabbitmq_web_mqtt].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"web_mqtt.tcp.ip = 127.0.0.1\nweb_mqtt.tcp.port = {self.websocket_port}\n"
            f"distribution.listener.interface = 127.0.0.1\nload_definitions = {folder}/definitions.json\n"
        )
        self.command = [programs / "rabbitmq-server"]
        self.env = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none -start_epmd false",
        }
        self._epmd = subprocess.Popen([programs / "epmd"], env=os.environ | self.env)

    def close(self):
        super().close()
        self._epmd.kill()
        self._epmd.wait()


class Edge:
    """`cps-edge` as a process."""

    def __init__(self, folder, arguments, env, launcher):
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            command = [*(launcher or [sys.executable, "-m", "cps_edge"]), *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | env)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def wait_log(self, text, count=1):
        def logged():
            ended = self.process.poll() is not None
            found = self.stderr.count(text) >= count
            assert found or not ended, f"cps-edge ended without logging {text!r}:\n{self.stderr}"
            return found

        wait_for(logged, lambda: f"{text!r} in the log:\n{self.stderr}")
        return self

    def online(self):
        """Wait until `run` is subscribed."""
        return self.wait_log("Online")

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(autouse=True)
def _private_state(tmp_path, monkeypatch):
    """Keep what gateways remember out of the home folder, and apart for each test."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def start_broker(tmp_path_factory):
    """`start_broker(config="", tls=None, running=True)` gives a `Mosquitto`."""
    with ExitStack() as stack:

        def start(config="", *, tls=None, running=True):
            broker = Mosquitto(tmp_path_factory.mktemp("broker"), config, tls=tls)
            stack.callback(broker.close)
            if running:
                broker.start()
            return broker

        yield start


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def start_edge(tmp_path_factory):
    """`start_edge("run", "--broker", broker.url, ...)` gives an `Edge`."""
    with ExitStack() as stack:

        def start(*arguments, env=None, launcher=None):
            edge = Edge(tmp_path_factory.mktemp("edge"), arguments, env or {}, launcher)
            stack.callback(edge.kill)
            return edge

        yield start


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A private CA, with a certificate for a broker at 127.0.0.1 and one for a client named `gateway`."""
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={name}", *options]
        subprocess.run([program("openssl"), *command], cwd=folder, check=True, capture_output=True)
        return str(folder / f"{name}.crt"), str(folder / f"{name}.key")

    ca, _ = issue("ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    server_cert, server_key = issue("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    client_cert, client_key = issue("gateway", *signed)
    return SimpleNamespace(
        ca=ca,
        server_cert=server_cert,
        server_key=server_key,
        client_cert=client_cert,
        client_key=client_key,
        flags=["--ca-file", ca, "--cert-file", client_cert, "--key-file", client_key],
    )
