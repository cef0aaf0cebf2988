"""cps-train reproduce"""

import argparse

import msgspec

from cps_train.cli.console import print_table, show_progress
from cps_train.cli.data_options import add_data_arguments, config_from, dataset_from
from cps_train.cli.workers import add_worker_arguments, workers
from cps_train.runs.fit import Settings
from cps_train.studies.reproduce import STUDIES, reproduce
from cps_train.studies.tables import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Without --preset, --config or --label, DATA is read with the preset of the paper's data set."
    )
    parser.add_argument("method", choices=STUDIES)
    add_data_arguments(parser)
    add_worker_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the tables as JSON")


def run(args: argparse.Namespace) -> None:
    if not (args.preset or args.config or args.label or args.intervals):
        args.preset = STUDIES[args.method].PRESET
    settings = Settings(args.method, args.seed, options=config_from(args).recipe)
    with show_progress() as progress, workers(args):
        progress("reading the data")
        result = reproduce(dataset_from(args), settings, progress)
    if args.json:
        print(msgspec.json.encode(result).decode())
        return
    print(*result.notes, sep="\n")
    for table in result.tables:
        _print(table)


def _print(table: Table) -> None:
    rows = []
    for line, above in zip(table.lines, [None, *table.lines], strict=False):
        values = (line.published, line.paper_protocol, line.clean)
        subject = "" if above and above.subject == line.subject else line.subject
        unit = line.unit.replace("s", " s")
        rows.append(
            (subject, line.figure, *("-" if each is None else f"{each:.2f}{unit}" for each in values))
        )
    print()
    print_table((table.title, "", "published", "paper's protocol", "clean"), rows)
