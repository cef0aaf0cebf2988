"""cps-train fit"""

import argparse
from pathlib import Path

from cps_train.cli.data_options import add_data_arguments, config_from, site_from
from cps_train.cli.fit_options import add_fit_arguments, settings_from
from cps_train.cli.printing import print_next_step, print_run
from cps_train.cli.terminal import show_progress
from cps_train.cli.workers import add_worker_arguments, workers
from cps_train.runs.fit import Settings
from cps_train.runs.folder import check_destination, save_run
from cps_train.runs.site import fit_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_fit_arguments(parser)
    add_worker_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("cps-run"), metavar="FOLDER", help="(default: cps-run)"
    )


def run(args: argparse.Namespace) -> None:
    check_destination(args.output)
    settings = settings_from(args, Settings(seed=args.seed), config_from(args).recipe)
    with show_progress() as progress, workers(args):
        progress("reading the history")
        site = site_from(args)
        result = fit_site(
            site.datasets,
            [settings] * len(site.surveys),
            progress,
            warnings=site.warnings,
            config=site.config,
        )
        progress("writing the run")
        save_run(result, args.output)
    print_run(result)
    print_next_step(result, args.output)
