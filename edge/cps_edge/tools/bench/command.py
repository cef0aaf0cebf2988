"""`cps-edge bench`: measure a model on this machine, and accept or refuse the machine."""

import logging
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec

from cps_edge.cli.broker_options import add_broker_options, config_from
from cps_edge.cli.input_options import add_model_option
from cps_edge.config import Config
from cps_edge.errors import UserError
from cps_edge.model.session import Model
from cps_edge.mqtt.client import Client
from cps_edge.tools.bench import local, machine, round_trip, traffic
from cps_edge.tools.bench.figures import LIMITS, Figures

_ROW = "{:<13}{:>9}{:>9}{:>12}{:>9}{:>11}"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model_option(parser)
    add("--records", type=Path, metavar="FILE", help="a log or a recording, in place of made-up records")
    add("--seconds", type=_positive, default=3, help="how long to measure each figure (default: 3)")
    add("--rate", type=_positive, default=200, help="messages a second for the round trip (default: 200)")
    add("--qos", type=int, choices=[0, 1], default=1, help="of the round trip (default: 1)")
    add("--json", action="store_true", help="print JSON in place of the table")
    limits = parser.add_argument_group("limits", "They apply to the last stage. Exit status 1 means a miss.")
    for limit in LIMITS:
        limits.add_argument(f"--{limit.flag}", dest=limit.flag, type=_positive, metavar="N", help=limit.unit)
    add_broker_options(parser)


def run(args: Namespace) -> int:
    config = config_from(args)
    model = Model.load(Path(config.model))
    stages = _measure(config, model, args)
    last = list(stages.values())[-1]
    limits = [
        {"limit": limit.flag, "bound": bound, "measured": measured, "passed": limit.holds(measured, bound)}
        for limit in LIMITS
        for bound, measured in [(getattr(args, limit.flag), getattr(last, limit.figure))]
        if bound
    ]
    passed = all(each["passed"] for each in limits)
    about = {"board": machine.board_name(), "throttling": machine.throttling(), "model": model.id}
    report = {**about, "stages": stages, "limits": limits, "passed": passed}
    print(msgspec.json.encode(report).decode() if args.json else _table(report))
    return 0 if passed else 1


def _measure(config: Config, model: Model, args: Namespace) -> dict[str, Figures]:
    records = traffic.recorded(args.records, model) if args.records else traffic.made_up(model.manifest)
    content = Path(config.model).read_bytes()
    if model.manifest.plan:
        model = Model(content := traffic.without_plan(content))
    if config.broker:
        if sys.platform != "linux":
            raise UserError("the round trip can be measured on Linux only; leave out --broker")
        with Client(config):
            pass  # Fail now rather than after the other stages.
    # What the records would raise is not the plant's.
    logging.getLogger("cps_edge.service").setLevel(logging.ERROR)
    stages = {
        "inference": local.inference(model, args.seconds),
        "record path": local.record_path(model, traffic.numbered(records), args.seconds),
    }
    if config.broker:
        gateway = round_trip.gateway(config, content, traffic.input_settings(model.manifest))
        with gateway as (subject, topic), Client(config) as client:
            load = round_trip.Load(client, subject, zip(repeat(topic), traffic.numbered(records)), args.qos)
            stages["round trip"] = load.measure(args.seconds, args.rate)
    return stages


def _table(report: dict[str, Any]) -> str:
    signs = report["throttling"]
    lines = [
        f"Board       {report['board']}",
        f"Throttling  {'not reported by this machine' if signs is None else ', '.join(signs) or 'none'}",
        f"Model       {report['model']}",
        "",
        _ROW.format("", "p50 ms", "p99 ms", "messages/s", "CPU us", "memory MB"),
    ]
    for name, figures in report["stages"].items():
        lines.append(
            _ROW.format(name, *(f"{each:,}" if each else "-" for each in msgspec.structs.astuple(figures)))
        )
    for each in report["limits"]:
        outcome = "PASS" if each["passed"] else "FAIL"
        lines.append(f"{outcome}  --{each['limit']} {each['bound']:g}: measured {each['measured']}")
    return "\n".join(lines)


def _positive(text: str) -> float:
    try:
        if 0 < (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number above 0")
