"""cps-train rows"""

import argparse
from pathlib import Path

from cps_edge.cli.patterns import Files
from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_edge.input.recording import record_line
from cps_train.data.config import Config, read_config
from cps_train.data.logs import is_log, with_plan
from cps_train.plan.records import log_records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", action=Files, metavar="LOG", help="from `cps-edge record`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a new .jsonl file")
    parser.add_argument("--config", type=Path, metavar="FILE", help="its [input] table overrules the plan")


def run(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise UserError(f"{args.output} exists; remove it or choose another name")
    if others := [str(each) for each in args.logs if not is_log(each)]:
        raise UserError(f"{others[0]} is no log of messages")
    config, findings = with_plan(args.logs, read_config(args.config) if args.config else Config())
    assert config.plan
    count = 0
    with replacing(args.output) as draft, draft.open("wb") as file:
        for path in args.logs:
            for records in log_records(path, config.plan, findings):
                file.writelines(map(record_line, records))
                count += len(records)
    print(*findings, f"Wrote {count:,} rows to {args.output}.", sep="\n")
