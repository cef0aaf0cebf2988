"""cps-train evaluate"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
from msgspec import structs

from cps_edge.errors import UserError
from cps_edge.model.manifest import Kind
from cps_edge.model.session import Model
from cps_train.cli.data_options import add_reading_arguments, config_from
from cps_train.cli.fit_options import non_negative
from cps_train.cli.printing import print_evaluation
from cps_train.cli.terminal import percent, print_json, print_table, show_progress
from cps_train.cli.workers import add_worker_arguments, workers
from cps_train.data.classes import cost_matrix
from cps_train.data.config import Config
from cps_train.data.load import load_rows, rows_to_score, sort_by_kind, stored_config
from cps_train.data.logs import with_plan
from cps_train.data.names import listing
from cps_train.data.rows import NORMAL, UNLABELLED, Rows
from cps_train.evaluation.assess import evaluate
from cps_train.evaluation.evasion import Evasion, measure_evasion
from cps_train.evaluation.judging import judge_site
from cps_train.runs.leave_out import LeftOut, leave_each_out

log = logging.getLogger(__name__)

_MOST_FORGED = 16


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
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--leave-one-out",
        action="store_true",
        help="instead, refit on DATA without each attack class in turn, and report how much of it is flagged",
    )
    instead.add_argument(
        "--evasion",
        action="store_true",
        help="instead, forge fields of DATA's attack rows to hide them, and report what stays flagged",
    )
    parser.add_argument(
        "--forged-fields",
        type=int,
        choices=range(1, _MOST_FORGED + 1),
        default=4,
        metavar="K",
        help=f"the most fields that --evasion may forge, up to {_MOST_FORGED} (4)",
    )


def run(args: argparse.Namespace) -> None:
    model = Model.load(args.model)
    config, findings = with_plan(args.data, structs.replace(config_from(args), plan=model.manifest.plan))
    for finding in findings:
        log.warning("%s", finding)
    if args.leave_one_out:
        kind = model.manifest.kind
        rows = _labelled(load_rows(args.data, kind, config), kind, config)
        with show_progress() as progress, workers(args):
            results = leave_each_out(kind, rows, progress)
        print_json({"left_out": results}, indent=2) if args.json else _print_left_out(results)
        return
    kinds = list(_rows_by_kind(args.data, model, config))
    if not kinds:
        raise UserError("no source in the data is of a kind that the model knows")
    if args.evasion:
        with show_progress() as progress:
            evasion = measure_evasion(model, kinds, args.forged_fields, progress=progress)
        print_json({"evasion": evasion}, indent=2) if args.json else _print_evasion(evasion)
        return
    judged = judge_site(model, kinds)
    first = judged[0]
    costs = cost_matrix(stored_config(first.kind).overlaid(config), first.rows.classes)
    evaluation = evaluate(judged, costs=costs if len(judged) == 1 else None, merge_gap=args.merge_gap)
    print_json(evaluation, indent=2) if args.json else print_evaluation(evaluation)


def _rows_by_kind(paths: Sequence[Path], model: Model, config: Config) -> Iterator[tuple[int, Rows]]:
    for index, history in sort_by_kind(paths, model.manifest, config, absent_label=""):
        if index is None:
            names = history.sources()[1] or [str(history.table.index[0][0])]
            log.warning("Of no kind that the model knows, and so not scored: %s.", listing(names))
        else:
            kind = model.manifest.kinds[index]
            yield index, _labelled(rows_to_score(history, kind, config), kind, config)


def _labelled(rows: Rows, kind: Kind, config: Config) -> Rows:
    if (rows.labels == UNLABELLED).all() and not (config.label or stored_config(kind).label):
        log.info(
            "%s has no labels, so every row is taken as normal.",
            f"The data of {kind.name}" if kind.name else "The data",
        )
        return replace(rows, labels=np.full(len(rows), NORMAL))
    return rows


def _print_left_out(results: list[LeftOut]) -> None:
    print_table(
        ("left out", "held-out rows", "flagged", "false alarms"),
        [
            (each.name, f"{each.rows:,}", percent(each.flagged), percent(each.false_alarms))
            for each in results
        ],
    )
    print(f"\nFlagged on average: {percent(mean(each.flagged for each in results))}")


def _print_evasion(evasion: Evasion) -> None:
    print("Attack rows still flagged, when an attacker who has the model forges k fields\n")
    print_table(
        ("class", "rows", *(f"k={k}" for k in range(len(evasion.flagged))), "fields most often forged"),
        [
            *(
                (each.name, f"{each.rows:,}", *map(percent, each.flagged), ", ".join(each.fields))
                for each in evasion.classes
            ),
            ("mean", "", *map(percent, evasion.flagged), ""),
        ],
    )
    print(
        "\nThis is one search on a sample of the attacks, and no proof: a better search may hide more. "
        "It does not ask whether a forged attack would still do harm. See docs/threat-model.md."
    )
