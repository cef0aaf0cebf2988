"""The programs that are compared, each as a process beside a fresh mosquitto on loopback."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paho.mqtt.properties import VariableByteIntegers

from cps_edge.errors import UserError
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.tools.bench.round_trip import Subject

HERE = Path(__file__).parent
TOPIC, VERDICTS = "sensors/rtu", "cps/+/verdicts/#"
ECHO, USUAL, ONE_THREAD, NODE_RED = "paho echo", "usual script", "one-thread script", "Node-RED"
RIVER, GATEWAY = "River script", "cps-edge"
GIVE_UP_SECONDS = 10
_CONNECT = b"\x10\x0c\0\4MQTT\4\2\0\0\0\0"


@contextmanager
def running(command: list[object], log: Path, sign: str) -> Iterator[int]:
    """The id of a process, once it has logged `sign`."""
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
    try:
        while sign not in log.read_text():
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.002)
        yield process.pid
    except UserError as error:
        error.add_note(log.read_text()[-1000:])
        raise
    finally:
        process.terminate()
        process.wait()


class Rig:
    """`folder` holds what prepare.py wrote: for each data set, NAME.jsonl and NAME.onnx."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def records(self, data: str) -> list[bytes]:
        return (self.folder / f"{data}.jsonl").read_bytes().splitlines()

    @contextmanager
    def broker(self) -> Iterator[None]:
        """It drops nothing for a subscriber that falls behind, and holds no message back for the next."""
        config = self.folder / "mosquitto.conf"
        lines = ["allow_anonymous true", "max_queued_messages 0", "set_tcp_nodelay true"]
        config.write_text("\n".join([f"listener {self.port} 127.0.0.1", *lines, ""]))
        command = [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", config]
        with running(command, self.folder / "broker.log", " running\n"):
            yield

    @contextmanager
    def subject(self, program: str, data: str, qos: int = 1) -> Iterator[Subject]:
        """Each speaks the version of MQTT that it does by default."""
        command: list[object] = [sys.executable]
        if program == GATEWAY:
            shutil.rmtree(self.folder / "state", ignore_errors=True)
            config = self.folder / "config.toml"
            config.write_text(f'state_dir = "state"\nbroker = "127.0.0.1:{self.port}"\n')
            command += ["-m", "cps_edge", "run", "--config", config, "--model", self.folder / f"{data}.onnx"]
            command += ["--streams", "per-topic"] * (data == "gas-2014")
        elif program == NODE_RED:
            command = ["node", HERE / "node-red/start.js", self.port, qos, self.folder]
        elif program == ECHO:
            command += [HERE / "echo.py", self.port, qos]
        elif program == RIVER:
            command += [HERE / "half_space_trees.py", self.port, qos]
        else:
            command += [HERE / "usual.py", self.port, qos, self.folder / "stock.onnx"]
            command += ["--one-thread"] * (program == ONE_THREAD)
        with running(command, self.folder / "log", "Online") as pid:
            yield Subject(pid, VERDICTS if program == GATEWAY else "answers")

    def client(self) -> Client:
        return Client(BrokerSettings(broker=f"127.0.0.1:{self.port}", protocol="3.1.1"))

    def flood(self, subject: Subject, messages: list[tuple[str, bytes]], qos: int) -> int:
        """Send as fast as the broker reads. Returns how many were answered."""
        with self.client() as client:
            client.publish("ready", b"1", retain=True)
        marks = self.folder / "answers"
        listener = ["mosquitto_sub", "-h", "127.0.0.1", "-p", self.port, "-t", subject.answers, "-t", "ready"]
        packets = _CONNECT + b"".join(_publish(*each, qos, number) for number, each in enumerate(messages))
        with (
            running([*listener, "-N", "-F", "."], marks, "."),
            socket.create_connection(("127.0.0.1", self.port)) as publisher,
        ):
            publisher.sendall(packets)
            answers, heard_at = 0, time.monotonic()
            while answers < len(messages) and time.monotonic() < heard_at + GIVE_UP_SECONDS:
                time.sleep(0.02)
                if (now := marks.stat().st_size - 1) > answers:
                    answers, heard_at = now, time.monotonic()
        return answers


def _publish(topic: str, payload: bytes, qos: int, number: int) -> bytes:
    """No client in Python is fast enough for a flood, and `mosquitto_pub` has only one topic."""
    body = len(topic).to_bytes(2) + topic.encode() + (number % 65_535 + 1).to_bytes(2) * qos + payload
    return bytes([0x30 | qos << 1]) + VariableByteIntegers.encode(len(body)) + body


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
