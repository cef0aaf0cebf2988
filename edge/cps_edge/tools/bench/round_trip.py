"""The round trip through a broker, to a process that answers each message with one of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cps_edge.config import PATH_KEYS, Config
from cps_edge.errors import UserError
from cps_edge.input.settings import InputSettings
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import BENCH_PREFIX, Outputs, client_id
from cps_edge.tools.bench.figures import Figures, Work, summarise
from cps_edge.tools.bench.machine import cpu_seconds, memory_mb

BACKLOG = 480
"""With a batch that is answered but not yet acknowledged, under the 1,000 that a default mosquitto queues."""
_PATIENCE = 30


class Subject(NamedTuple):
    pid: int
    answers: str


class Load:
    """Answers are matched to messages by their order, which MQTT keeps."""

    def __init__(
        self, client: Client, subject: Subject, messages: Iterator[tuple[str, bytes]], qos: int
    ) -> None:
        self._client, self._subject, self._messages, self._qos = client, subject, messages, qos
        client.subscribe([subject.answers])

    def measure(self, seconds: float, rate: float) -> Figures:
        self.backlog(0)
        return summarise(self.paced(seconds, rate), self.backlog(seconds), memory_mb(self._subject.pid))

    def paced(self, seconds: float, rate: float) -> list[float]:
        """Latencies at a steady rate, whether or not the answers keep up."""
        total, start = max(1, round(seconds * rate)), time.perf_counter()
        sent_at: deque[float] = deque()
        latencies: list[float] = []
        while len(latencies) < total:
            sent = len(sent_at) + len(latencies)
            wait = start + sent / rate - time.perf_counter()
            if sent < total and wait <= 0 and len(sent_at) < BACKLOG:
                topic, payload = next(self._messages)
                sent_at.append(time.perf_counter())
                self._client.publish(topic, payload, self._qos)
            else:
                answers = len(self._client.receive(wait)) if sent < total and wait > 0 else self._answers()
                now = time.perf_counter()
                latencies += [now - sent_at.popleft() for _ in range(min(answers, len(sent_at)))]
        return latencies

    def backlog(self, seconds: float) -> Work:
        """The subject is held while each backlog builds up, so our own speed does not set its pace."""
        if sys.platform == "win32":
            raise UserError("the round trip can be measured on Linux only")
        pid, deadline = self._subject.pid, time.monotonic() + seconds
        messages, busy, cpu_before = 0, 0.0, cpu_seconds(pid)
        while not messages or time.monotonic() < deadline:
            os.kill(pid, signal.SIGSTOP)
            try:
                for topic, payload in islice(self._messages, BACKLOG):
                    self._client.publish(topic, payload, self._qos)
                self._client.flush()
            finally:
                os.kill(pid, signal.SIGCONT)
            start, messages, missing = time.perf_counter(), messages + BACKLOG, BACKLOG
            while missing > 0:
                missing -= self._answers()
            busy += time.perf_counter() - start
        return Work(messages, busy, cpu_seconds(pid) - cpu_before)

    def _answers(self) -> int:
        if answers := self._client.receive(_PATIENCE):
            return len(answers)
        raise UserError(
            f"a message got no answer in {_PATIENCE} s; the broker must let this user read and write "
            f"{BENCH_PREFIX}/#, and queue 1,000 messages"
        )


@contextmanager
def gateway(config: Config, model: bytes, input_settings: InputSettings) -> Iterator[tuple[Subject, str]]:
    """A real `cps-edge run` and its input topic, which no other gateway scores."""
    name = f"bench-{os.urandom(4).hex()}"
    topics, input_topic = Outputs(BENCH_PREFIX, name), f"{BENCH_PREFIX}/{name}/input"
    with tempfile.TemporaryDirectory() as folder:
        settings = {key: getattr(config, key) for key in BrokerSettings.__struct_fields__}
        settings |= {key: str(Path(settings[key]).absolute()) for key in PATH_KEYS if settings.get(key)}
        settings |= {"id": name, "prefix": BENCH_PREFIX, "topics": [input_topic], "state_dir": folder}
        settings["model"] = "model.onnx"
        Path(folder, "model.onnx").write_bytes(model)
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items() if value
        ]
        lines += [f"[[input.mapping]]\nsource = {json.dumps(e.source)}\n" for e in input_settings.mapping]
        path, log = Path(folder, "config.toml"), Path(folder, "log")
        path.write_text("".join(lines), "utf-8")
        with log.open("w") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-m", "cps_edge", "run", "--config", path], stderr=stderr
            )
        try:
            _wait_until_online(process, log)
            yield Subject(process.pid, f"{BENCH_PREFIX}/{name}/verdicts/#"), input_topic
        finally:
            process.terminate()
            process.wait()
            # A clean login under its client id ends its session.
            with suppress(UserError), Client(config, client_id=client_id(name)) as client:
                for retained in (topics.status, topics.incidents):
                    client.publish(retained, b"", retain=True)


def _wait_until_online(process: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while "Online" not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise UserError(f"the gateway under test did not come up: {log.read_text().strip()}")
        time.sleep(0.005)
