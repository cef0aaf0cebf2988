"""`cps-edge record`: write a log of a plant's messages, for `cps-train fit` and `cps-edge replay`."""

import logging
import math
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

from cps_edge.cli.broker_options import add_listening_options, config_from
from cps_edge.cli.input_options import positive
from cps_edge.config import Config
from cps_edge.errors import UserError, printable
from cps_edge.input.log import header_line, log_line
from cps_edge.mqtt.failures import FilterRefused
from cps_edge.signals import handling
from cps_edge.tools.listening import listen_for
from cps_edge.tools.table import table

log = logging.getLogger(__name__)

_EVERYTHING = ("#",)
_COUNTED_TOPICS, _SHOWN_TOPICS = 100_000, 30


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="a new .jsonl file (default: standard output)")
    add("--seconds", type=positive, default=math.inf, metavar="N", help="stop after this time")
    add("--rows", type=positive, default=math.inf, metavar="N", help="stop after this many messages")
    add_listening_options(parser, "every topic")


def run(args: Namespace) -> None:
    config = config_from(args)
    if args.output and args.output.exists():
        raise UserError(f"{args.output} exists; name a new file (`cps-train fit` reads several)")
    topics = Counter[str]()
    with ExitStack() as stack:
        output = sys.stdout.buffer
        if args.output:
            # An empty file would only be in the way of the next attempt.
            stack.callback(lambda: topics or args.output.unlink(missing_ok=True))
            output = stack.enter_context(open(args.output, "xb", opener=_for_its_owner))
            stack.enter_context(handling(["SIGHUP"], signal.SIG_IGN))  # A week outlasts a terminal.
        filters = config.topics or _EVERYTHING
        try:
            _record(config, filters, args, output, topics)
        except FilterRefused as refusal:
            if config.topics:
                raise
            filters = config.input.default_topics
            log.warning("%s. Trying %s.", refusal, " and ".join(filters))
            _record(config, filters, args, output, topics)
    if not topics:
        raise UserError(f"nothing came from {', '.join(filters)}; check --topic and the broker's ACL")
    log.info("Recorded %d messages.\n\n%s", topics.total(), "\n".join(_summary(topics)))


def _for_its_owner(path: str, flags: int) -> int:
    """A log holds whole payloads, and so whatever secrets are in them."""
    return os.open(path, flags, 0o600)


def _record(
    config: Config, filters: Sequence[str], args: Namespace, output: BinaryIO, topics: Counter[str]
) -> None:
    count, header = 0, header_line(config.topics, config.input)
    with closing(listen_for(args.seconds, config, filters, session=f"cps-{os.urandom(8).hex()}")) as batches:
        for messages in batches:
            if wanted := messages[: math.ceil(min(len(messages), args.rows - count))]:
                output.write(b"".join([header, *map(log_line, wanted)]))
                output.flush()
                header, count = b"", count + len(wanted)
            for each in wanted:
                topics[each.topic if each.topic in topics or len(topics) < _COUNTED_TOPICS else ""] += 1
            if count >= args.rows:
                return


def _summary(topics: Counter[str]) -> list[str]:
    rows = sorted(topics.most_common(_SHOWN_TOPICS))
    if more := len(topics) - len(rows):
        rows.append((f"and {more:,} more", topics.total() - sum(count for _, count in rows)))
    return table(("Topic", "Messages"), [(printable(name), f"{count:,}") for name, count in rows])[:-1]
