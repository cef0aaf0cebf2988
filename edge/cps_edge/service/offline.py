"""What the gateway would have published, for logs and for lines of payloads."""

import math
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from cps_edge.config import Config
from cps_edge.detect.verdict import Verdict
from cps_edge.errors import UserError
from cps_edge.input.formats.sparkplug import CERTIFICATES
from cps_edge.input.log import LogReader
from cps_edge.input.plan import overruled
from cps_edge.input.record import Message, Rejection
from cps_edge.input.recording import recorded_source
from cps_edge.model.session import Model
from cps_edge.mqtt.outbox import Output
from cps_edge.mqtt.topics import Inputs
from cps_edge.pipeline import Result
from cps_edge.service.monitor import Monitor

_encode_lines = msgspec.json.Encoder().encode_lines


class Offline(Monitor):
    """It writes every answer, where a gateway would ration its errors."""

    def __init__(self, config: Config, model: Model, answers: BinaryIO, alerts: BinaryIO | None) -> None:
        quiet = replace(config.alerts, evidence=None, publish_evidence=False)
        super().__init__(replace(config, alerts=quiet), model, self._write_alert)
        self.reader, self.first_error = LogReader(), ""
        self._answers, self._alert_file = answers, alerts
        self._unwritten: list[Verdict | Rejection] = []
        self._started = False

    def take_log(self, path: Path, lines: Iterable[list[bytes]]) -> None:
        """Its messages come at their own times of arrival."""
        plan = self.pipeline.model.manifest.plan
        batches = filter(None, self.reader.batches(path, lines))
        if not (first := next(batches, None)):
            return
        if not (plan or self._started):  # The log keeps what `record` was told of the site.
            for header in self.reader.headers[:1]:
                settings = overruled(header.input, self.config.input)
                config = replace(self.config, input=settings, topics=self.config.topics or header.filters)
                self.tick(first[0].monotonic, False, first[0].arrived)
                self.reload(config, self.pipeline.model)
        filters = self.filters if plan or self.config.topics else ("#",)
        heard = Inputs([*filters, f"{CERTIFICATES}#"], self.config.prefix, self.config.id).match
        if not self._started:
            self.tick(first[0].monotonic, True, first[0].arrived)
            self._started = True
        for batch in chain([first], batches):
            self.handle([each for each in batch if heard(each.topic)])

    def take_lines(self, lines: list[bytes], topic: str) -> None:
        """Payloads from the user's own file, which are believed about their source and their time."""
        if (format_ := self.config.input.format) in ("tags", "sparkplug"):
            raise UserError(
                f"lines cannot carry the {format_} format; give predict a log from `cps-edge record`"
            )
        stamp = time.time(), False, 0, time.monotonic(), True
        payloads = (line.removesuffix(b"\n") for line in lines if line.strip())
        self.handle([Message(recorded_source(each) or topic, each, *stamp) for each in payloads])

    def answer(self, result: Result) -> None:
        answer = result.answer
        self._unwritten.append(answer)
        if isinstance(answer, Rejection):
            self.counts["rejected"] += 1
            self.first_error = self.first_error or answer.error
        else:
            self.counts["verdicts"] += 1

    def handle(self, messages: Iterable[Message], until: float = -math.inf) -> None:
        super().handle(list(messages), until)
        self._answers.write(_encode_lines(self._unwritten))
        self._answers.flush()
        self._unwritten.clear()

    def _write_alert(self, output: Output) -> None:
        if self._alert_file and output.topic == self._topics.alerts:
            self._alert_file.write(output.payload + b"\n")
            self._alert_file.flush()
