"""`cps-edge replay`: publish a log as it arrived, or a recording with one line a message."""

import logging
import re
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from cps_edge.cli.broker_options import add_broker_options, config_from
from cps_edge.cli.input_options import positive
from cps_edge.errors import BadInput, UserError
from cps_edge.input.clock import parse_time
from cps_edge.input.log import LogReader, open_lines
from cps_edge.input.recording import SOURCE_KEY, STANDARD_INPUT, TIME_KEY, read_recording
from cps_edge.input.settings import MAX_TEXT
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.topics import Inputs

log = logging.getLogger(__name__)

_NOT_IN_TOPICS = re.compile(r"[+#\x00-\x1f\x7f-\x9f]")
_Timed = tuple[float, str, bytes]
"""A time, a topic and a payload."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, help="a log or a recording, or - for standard input")
    parser.add_argument("--topic", help="publish here (default: a log's topics; sources under sensors/)")
    parser.add_argument("--qos", type=int, choices=[0, 1], default=1, help="(default: 1)")
    pace = parser.add_mutually_exclusive_group().add_argument
    pace("--rate", type=positive, default=200, metavar="N", help="messages a second (default: 200)")
    pace("--speed", type=positive, metavar="FACTOR", help="follow the recorded times; 1 is real time")
    add_broker_options(parser)


def run(args: Namespace) -> None:
    if args.topic is not None and (not args.topic or _NOT_IN_TOPICS.search(args.topic)):
        raise UserError(f"cannot publish to {args.topic!r}; name one topic, without + or #")
    if args.recording != STANDARD_INPUT:
        args.recording.stat()  # A mistyped name needs no broker.
    sent, first = 0, None
    with Client(config_from(args)) as client:
        is_log, lines = open_lines(args.recording)
        messages = _of_log(args.recording, lines) if is_log else _of_recording(lines, timed=bool(args.speed))
        start = time.monotonic()
        for moment, topic, payload in messages:
            first = moment if first is None else first
            offset = (moment - first) / args.speed if args.speed else sent / args.rate
            client.sleep(start + offset - time.monotonic())
            client.publish(args.topic or topic, payload, args.qos)
            sent += 1
    log.info("Published %d messages.", sent)


def _of_log(path: Path, lines: Iterable[list[bytes]]) -> Iterator[_Timed]:
    """Nothing is retained, since that would outlast the replay."""
    reader, is_plants = LogReader(), Inputs(["#"]).match
    for message in chain.from_iterable(reader.batches(path, lines)):
        if is_plants(message.topic) and not _NOT_IN_TOPICS.search(message.topic):
            yield message.monotonic, message.topic, message.payload
    if reader.problem:
        log.warning("%s", reader.problem)


def _of_recording(lines: Iterable[list[bytes]], *, timed: bool) -> Iterator[_Timed]:
    for line, row in read_recording(chain.from_iterable(lines)):
        yield _time(row) if timed else 0.0, _topic(row), line


def _time(row: dict[str, Any]) -> float:
    try:
        return parse_time(row.get(TIME_KEY))
    except BadInput:
        raise UserError(f"--speed needs a `{TIME_KEY}` in every line; use --rate instead") from None


def _topic(row: dict[str, Any]) -> str:
    """A topic that a gateway hears by default."""
    source = _NOT_IN_TOPICS.sub("_", str(row.get(SOURCE_KEY) or "replay")[:MAX_TEXT])
    return source if source.startswith(("sensors/", "controllers/")) else f"sensors/{source}"
