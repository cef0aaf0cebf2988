"""cps-train evaluate"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from statistics import mean

import msgspec
import numpy as np

from cps_edge.model.session import Model
from cps_train.cli.console import percent, print_table, show_progress
from cps_train.cli.data_options import add_reading_arguments, config_from
from cps_train.cli.fit_options import non_negative
from cps_train.cli.printing import print_evaluation
from cps_train.cli.workers import add_worker_arguments, workers
from cps_train.data.classes import cost_matrix
from cps_train.data.load import load_rows, stored_config
from cps_train.data.rows import NORMAL, UNLABELLED
from cps_train.evaluation.assess import assess
from cps_train.runs.leave_out import LeftOut, leave_each_out

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    add_reading_arguments(parser)
    add_worker_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--merge-gap",
        type=non_negative,
        metavar="SECONDS",
        help="attack rows this close are one attack (default: the time of 30 records)",
    )
    parser.add_argument(
        "--leave-one-out",
        action="store_true",
        help="instead, refit on DATA without each attack class in turn, and report how much of it is flagged",
    )


def run(args: argparse.Namespace) -> None:
    model = Model.load(args.model)
    config = config_from(args)
    rows = load_rows(args.data, model.manifest, config)
    if (rows.labels == UNLABELLED).all() and not (config.label or stored_config(model.manifest).label):
        log.info("The data has no labels, so every row is taken as normal.")
        rows = replace(rows, labels=np.full(len(rows), NORMAL))
    if args.leave_one_out:
        with show_progress() as progress, workers(args):
            results = leave_each_out(model.manifest, rows, progress)
        _print_json({"left_out": results}) if args.json else _print_left_out(results)
    else:
        costs = cost_matrix(stored_config(model.manifest).overlaid(config), rows.classes)
        evaluation = assess(model, rows, costs=costs, merge_gap=args.merge_gap)
        _print_json(evaluation) if args.json else print_evaluation(evaluation)


def _print_json(figures: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(figures).decode()))


def _print_left_out(results: list[LeftOut]) -> None:
    print_table(
        ("left out", "held-out rows", "flagged", "false alarms"),
        [
            (each.name, f"{each.rows:,}", percent(each.flagged), percent(each.false_alarms))
            for each in results
        ],
    )
    print(f"\nFlagged on average: {percent(mean(each.flagged for each in results))}")
