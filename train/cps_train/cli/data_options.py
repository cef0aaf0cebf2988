"""The options that say how to read a history, shared by every command that reads one."""

import argparse
from pathlib import Path
from typing import Any

from cps_edge.cli.patterns import Files
from cps_train.data.config import PRESETS, Config, parse_config, read_config, read_preset
from cps_train.data.load import Site, load_dataset, load_site
from cps_train.data.rows import Dataset

_ADDED = ("drop", "keep", "text", "exclude")
"""These add to a config's lists. Every other option takes the place of its setting."""
_REPLACED = (
    *("label", "normal", "fault", "unlabelled", "intervals", "source"),
    *("timezone", "date_order", "decimal", "encoding", "sheet"),
)


def add_reading_arguments(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    """DATA... and the options that a command needs to read files for a model that exists."""
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="*" if optional else "+",
        action=Files,
        help="CSV, ARFF, Parquet, xlsx or JSON lines; may be compressed",
    )
    described = parser.add_mutually_exclusive_group().add_argument
    described("--preset", choices=PRESETS, help="settings for a public data set")
    described("--config", metavar="FILE", type=Path, help="settings in TOML; options take their place")

    add = parser.add_argument_group("labels").add_argument
    add("--label", metavar="COL", help="the column that holds each row's class")
    add("--normal", metavar="NAME", action="append", help="a class that is normal operation")
    add("--fault", metavar="NAME", action="append", help="a class that is abnormal but no attack")
    add("--unlabelled", metavar="VALUE", action="append", help='a label that means "not labelled"')
    add("--intervals", metavar="FILE", help="a table of attacks: start, end (inclusive) and, if known, class")

    add = parser.add_argument_group("reading").add_argument
    add(
        "--time",
        metavar="COL",
        action="append",
        help="the clock; repeat it for a date and a time, or their parts",
    )
    add("--timezone", metavar="ZONE", help="the site's, such as Europe/Berlin; times with no zone are in it")
    add("--source", metavar="COL", help="the column that names each row's device")
    add("--drop", metavar="COL", action="append", help="leave a column out")
    add("--exclude", metavar="START/END", action="append", help="leave a time range out, both ends included")
    add(
        "--long",
        metavar=("TAG", "VALUE"),
        nargs=2,
        help="the columns of a history with a line for each value, where they are not recognised",
    )
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read a date such as 01/02/26")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, a point or a comma")
    add("--encoding", metavar="NAME", help="such as cp1250, where a file's own is guessed wrongly")
    add("--sheet", metavar="NAME", help="the sheet of a workbook, or the list in a JSON document")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """The reading options, and those that choose the fields and the test rows."""
    add_reading_arguments(parser)
    add = parser.add_argument_group("fields and test rows").add_argument
    add("--keep", metavar="COL", action="append", help="use a column that would be left out or stop the fit")
    add(
        "--text",
        metavar="COL",
        action="append",
        help="read a column as codes, even if they look like numbers",
    )
    add(
        "--test",
        metavar="DATA",
        action=Files,
        help="a file of test rows, in place of --holdout",
    )
    add("--holdout", metavar="SHARE", type=_share, default=0.25, help="the share held out to test on (0.25)")
    add("--seed", metavar="N", type=_seed, default=0, help="the same seed gives the same result (0)")


def config_from(args: argparse.Namespace, base: Config | None = None) -> Config:
    """`base`, then the preset or config, then the options."""
    config = base or Config()
    if args.preset or args.config:
        config = config.overlaid(read_preset(args.preset) if args.preset else read_config(args.config))
    options = {name: value for name, value in vars(args).items() if value is not None}
    given: dict[str, Any] = {name: options[name] for name in _REPLACED if name in options}
    given |= {name: [*getattr(config, name), *options[name]] for name in _ADDED if name in options}
    if args.time:
        given["time"] = args.time[0] if len(args.time) == 1 else args.time
    if args.long:
        given["long"] = dict(zip(("tag", "value"), args.long, strict=True))
    return config.overlaid(parse_config(given, "the options"))


def dataset_from(args: argparse.Namespace) -> Dataset:
    return load_dataset(
        args.data, config_from(args), test=args.test or (), holdout=args.holdout, seed=args.seed
    )


def site_from(args: argparse.Namespace) -> Site:
    return load_site(args.data, config_from(args), test=args.test or (), holdout=args.holdout, seed=args.seed)


def _share(text: str) -> float:
    try:
        if 0 <= (share := float(text)) < 1:
            return share
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to below 1, such as 0.25")


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**31 - 1}")
    return int(text)
