"""cps-train inspect"""

import argparse
import os
from pathlib import Path

import numpy as np
import tomli_w

from cps_edge.errors import UserError, excerpt
from cps_edge.input.clock import format_time
from cps_train.cli.data_options import add_data_arguments, config_from, site_from
from cps_train.cli.printing import print_plan
from cps_train.data.columns import Column
from cps_train.data.config import VERSION, Config
from cps_train.data.names import listing
from cps_train.data.rows import Dataset, Rows
from cps_train.data.survey import Survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument(
        "-o", "--write-config", metavar="FILE", type=Path, help="write the choices as a config to edit"
    )


def run(args: argparse.Namespace) -> None:
    if args.write_config and args.write_config.exists():
        raise UserError(f"{args.write_config} exists; remove it or choose another name")
    site = site_from(args)
    print_plan(site.surveys[0].dataset.plan)
    for found in site.surveys:
        if len(site.surveys) > 1:
            print(f"\nThe kind {excerpt(found.dataset.name)}\n")
        _print_survey(found)
    for warning in site.warnings:
        print(warning)
    if args.write_config:
        args.write_config.write_text(
            _as_toml(site.surveys, config_from(args), args.write_config), encoding="utf-8"
        )
        print(f"\nWrote {args.write_config}. Give it to `fit` with --config.")


def _print_survey(found: Survey) -> None:
    dataset = found.dataset
    _print_aligned(
        [("Column", "Use", ""), *((each.name, each.use, _detail(each, dataset)) for each in found.columns)]
    )
    _print_aligned([("Class", "Kind", "Training rows", "Test rows", ""), *_classes(dataset)])
    print(dataset.split, *dataset.findings, sep="\n")
    if found.objection:
        print(f"\n`fit` will stop: {found.objection}")


def _print_aligned(rows: list[tuple[str, ...]]) -> None:
    lines = [[cell if cell.isprintable() else excerpt(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print()


def _detail(column: Column, dataset: Dataset) -> str:
    train = dataset.train
    if column.use == "clock" and train.times is not None:
        return f"training runs from {format_time(train.times[0])} to {format_time(train.times[-1])}"
    if column.use == "source":
        return listing(train.source_names)
    if column.use in ("label", "dropped"):
        return column.reason
    position = [each.name for each in dataset.fields].index(column.name)
    field = dataset.fields[position]
    if field.vocabulary is not None:
        detail = listing(field.vocabulary)
    elif field.low is None:
        detail = "no value in normal rows"
    else:
        detail = f"normally {field.low:g}" + ("" if field.low == field.high else f" to {field.high:g}")
    missing = int(np.isnan(train.values[:, position]).sum())
    return detail + (f"; missing in {missing:,} of {len(train):,} rows" if missing else "")


def _classes(dataset: Dataset) -> list[tuple[str, ...]]:
    def count(rows: Rows | None, label: int) -> str:
        return f"{(rows.labels == label).sum():,}" if rows else "-"

    return [
        (
            *(each.name, each.kind, count(dataset.train, label), count(dataset.test, label)),
            ", ".join(filter(None, (each.family, each.location, each.technique))),
        )
        for label, each in enumerate((dataset.test or dataset.train).classes)
    ]


def _as_seen_from(folder: Path, file: str) -> str:
    """With forward slashes, which every system reads."""
    try:
        return Path(os.path.relpath(file, folder)).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return Path(file).absolute().as_posix()


def _as_toml(surveys: list[Survey], given: Config, path: Path) -> str:
    """The settings as given, with what was worked out written in. What differs between kinds is not."""
    if len(surveys) > 1:
        return tomli_w.dumps({"version": VERSION} | given.as_data())
    (found,) = surveys
    config, dataset = found.config, found.dataset
    settings: dict[str, object] = {"version": VERSION} | config.as_data()
    dropped = [each.name for each in found.columns if each.use == "dropped" and not each.asked]
    settings["drop"] = [*config.drop, *dropped]
    settings["text"] = [each.name for each in found.columns if each.use == "text"]
    settings["keep"] = list(config.keep)
    if config.intervals:
        settings["intervals"] = _as_seen_from(path.parent, config.intervals)
    if config.label and not config.classes:
        settings["classes"] = [
            {"name": each.name} | ({"technique": each.technique} if each.technique else {})
            for each in dataset.train.classes
        ]
    return "# Written by cps-train inspect. docs/data.md describes each setting.\n" + tomli_w.dumps(settings)
