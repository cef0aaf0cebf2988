"""`cps-edge predict`: the gateway's record path, from files or standard input to JSON lines."""

import logging
import math
import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

from cps_edge.cli.broker_options import config_from
from cps_edge.cli.input_options import add_input_options, add_model_option
from cps_edge.cli.patterns import Files
from cps_edge.errors import UserError, printable
from cps_edge.input.log import open_lines
from cps_edge.input.recording import STANDARD_INPUT
from cps_edge.model.session import Model
from cps_edge.service import monitor
from cps_edge.service.offline import Offline

log = logging.getLogger(__name__)

_LONGEST_WAIT = 0.25
"""On Windows, Ctrl-C is heard only when a wait is over."""
_Read = tuple[bool, list[bytes]] | Exception | None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", action=Files, metavar="FILE", help="read in turn (default: standard input)")
    add("-o", "--output", type=Path, metavar="FILE", help="for the answers (default: standard output)")
    add("--alerts", dest="alert_file", type=Path, metavar="FILE", help="for the alerts that `run` would send")
    add_model_option(parser)
    add("--config", type=Path, metavar="FILE", help="use a config's mappings and mutes")
    add("--topic", default="stdin", help="treat lines that are no log's as messages on this topic")
    add_input_options(parser)


def run(args: Namespace) -> None:
    config = config_from(args)
    model = Model.load(Path(config.model), serving=True)
    inputs = [each for each in args.files if each != STANDARD_INPUT]
    _check_output(inputs, args.output, b'{"key":', "verdicts")
    _check_output(inputs, args.alert_file, b'{"state":', "alerts")
    if args.output and args.alert_file and args.output.resolve() == args.alert_file.resolve():
        raise UserError("-o and --alerts need a file each")
    with ExitStack() as stack:
        stack.callback(monitor.log.setLevel, monitor.log.level)
        monitor.log.setLevel(logging.ERROR)
        answers = stack.enter_context(args.output.open("wb")) if args.output else sys.stdout.buffer
        alerts = stack.enter_context(args.alert_file.open("wb")) if args.alert_file else None
        gateway = Offline(config, model, answers, alerts)
        for path in args.files or [STANDARD_INPUT]:
            _take(gateway, path, args.topic)
        gateway.flush()
    verdicts, rejections = gateway.counts["verdicts"], gateway.counts["rejected"]
    if gateway.reader.problem:
        log.warning("%s", gateway.reader.problem)
    if args.files and not verdicts:
        raise UserError(
            f"no line got a verdict ({printable(gateway.first_error) or 'there is no record'}). predict "
            "reads a message a line, as `cps-edge record` writes them; for a table, use `cps-train evaluate`"
        )
    if args.output:
        log.info("Wrote %s. Verdicts: %d. Rejections: %d.", args.output, verdicts, rejections)


def _check_output(inputs: Sequence[Path], output: Path | None, start: bytes, what: str) -> None:
    """Every input must be there. Only earlier output is written over: a slip must not cost a log."""
    found = [path.stat() for path in inputs]
    if not (output and output.is_file()):
        return
    if any(os.path.samestat(output.stat(), each) for each in found):
        raise UserError(f"{output} is also read, so it is left alone; choose another name")
    with output.open("rb") as earlier:
        if not start.startswith(earlier.read(len(start))):
            raise UserError(f"{output} exists and holds no {what}, so it is left alone")


def _take(gateway: Offline, path: Path, topic: str) -> None:
    # Reading ahead lets a joined row be answered when its wait is over, though no further line has come.
    batches: Queue[_Read] = Queue(maxsize=2)
    Thread(target=_read, args=(path, batches), daemon=True).start()
    is_log = False

    def arriving() -> Iterator[list[bytes]]:
        nonlocal is_log
        while True:
            deadline = math.inf if is_log else gateway.deadline or math.inf
            try:
                read = batches.get(timeout=min(max(0, deadline - time.monotonic()), _LONGEST_WAIT))
            except Empty:
                if time.monotonic() >= deadline:
                    gateway.flush(time.monotonic())
                continue
            if isinstance(read, Exception):
                raise read
            if read is None:
                return
            is_log, lines = read
            yield lines

    all_lines = arriving()
    for lines in all_lines:
        if is_log:
            gateway.take_log(path, chain([lines], all_lines))
        else:
            gateway.take_lines(lines, topic)


def _read(path: Path, batches: Queue[_Read]) -> None:
    try:
        is_log, all_lines = open_lines(path)
        for lines in all_lines:
            batches.put((is_log, lines))
    except Exception as error:  # The main thread raises it.
        batches.put(error)
    else:
        batches.put(None)
