"""cps-train demo"""

import argparse
from pathlib import Path

from cps_train.demo.files import write_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("cps-demo"), metavar="FOLDER", help="(default: cps-demo)")
    add("--files-only", action="store_true", help="write the simulated history and recordings, and stop")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives another plant history (0)")


def run(args: argparse.Namespace) -> None:
    write_files(args.output, args.seed)
