"""The flags that say how to read messages, shared by every command that does."""

import argparse
from typing import get_args

from msgspec.structs import replace

from cps_edge.records.settings import Format, InputSettings, Streams


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=get_args(Format), help="the payloads' format (default: json)")
    parser.add_argument(
        "--streams",
        choices=get_args(Streams),
        help="whether records on different topics share one context or each topic has its own",
    )


def input_settings(args: argparse.Namespace, configured: InputSettings) -> InputSettings:
    """The config's settings, overridden by the flags that were given."""
    return replace(
        configured, format=args.format or configured.format, streams=args.streams or configured.streams
    )
