"""`cps-edge check`: describe and self-test a model, and compare it with a broker's traffic.

With no model, it says what the traffic holds and writes a config that reads it.
"""

import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from cps_edge.cli.broker_options import add_listening_options, config_from
from cps_edge.cli.input_options import add_model_option, positive
from cps_edge.config import Config
from cps_edge.errors import UserError, printable
from cps_edge.model.manifest import Kind
from cps_edge.model.session import Model
from cps_edge.shell import command_line
from cps_edge.tools.comparison import Comparison
from cps_edge.tools.discovery import Discovery
from cps_edge.tools.listening import listen_for

_SECONDS = 10.0


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="MODEL", help="the same as --model")
    add_model_option(parser)
    parser.add_argument(
        "--seconds",
        type=positive,
        metavar="N",
        help=f"listen to the broker for this long (default: {_SECONDS:g} with --broker)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("gateway.toml"),
        metavar="FILE",
        help="if no plan reads the traffic, write a config for it here (default: gateway.toml)",
    )
    add_listening_options(parser)


def run(args: Namespace) -> None:
    config = config_from(args)
    path = Path(args.file or config.model)
    if (args.broker or args.seconds) and not (args.file or args.model or path.exists()):
        _discover(config, args.seconds or _SECONDS, args.output)
        return
    model = Model.load(path)
    for heading, text in _describe(path, model):
        print(textwrap.fill(printable(text), 110, initial_indent=f"{heading:11}", subsequent_indent=" " * 11))
    if not (args.broker or args.seconds):
        return
    plan, comparison, discovery = model.manifest.plan, Comparison(config.input, model), Discovery(config)
    for messages in listen_for(args.seconds or _SECONDS, config, config.filters_for(plan)):
        comparison.take(messages)
        discovery.take(() if plan else messages)
    print("", *map(printable, comparison.finish()), sep="\n")
    if problem := comparison.problem():
        if discovery.needs_mapping:
            _write_config(discovery, args.output, f"cps-edge check {command_line(path)} --seconds 10")
        raise UserError(problem)


def _discover(config: Config, seconds: float, output: Path) -> None:
    discovery = Discovery(config)
    for messages in listen_for(seconds, discovery.listening, discovery.listening.topics):
        discovery.take(messages)
    print(*discovery.report(), sep="\n")
    _write_config(discovery, output, "cps-edge record -o site.jsonl")


def _write_config(discovery: Discovery, output: Path, next_step: str) -> None:
    text = discovery.config_text()
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        print(f"\n{output} exists and is left as it is. A first config would be:\n\n{text}", end="")
    else:
        print(f"\nWrote {output}. Next: {next_step} --config {command_line(output)}")


def _describe(path: Path, model: Model) -> Iterator[tuple[str, str]]:
    manifest = model.manifest
    yield "Model", f"{path}: {model.id}, {model.size / 1000:,.0f} kB, format {manifest.format}"
    for kind in manifest.kinds:
        if len(manifest.kinds) > 1:
            yield "", ""
            yield "Kind", kind.name
        yield from _describe_kind(kind)
    if plan := manifest.plan:
        yield (
            "Plan",
            f"for {sum(len(each.topics) for each in plan.routes):,} topics in {', '.join(plan.filters)}",
        )
    yield "Self-test", f"passed on {sum(len(kind.selftest.rows) for kind in manifest.kinds)} rows"


def _describe_kind(kind: Kind) -> Iterator[tuple[str, str]]:
    origin = kind.provenance
    yield "Trained", f"by cps-detect {origin.version}, recipe {origin.recipe}, on {origin.rows:,} rows"
    if kind.baselines:
        yield "Baselines", ", ".join(kind.baselines)
    yield "Classes", ", ".join(f"{each.name} ({each.kind})" for each in kind.classes)
    for heading, required in (("Required", True), ("Optional", False)):
        if names := [field.name for field in kind.fields if field.required == required]:
            yield heading, ", ".join(names)
    clocks = dict.fromkeys(filter(None, (kind.time_field, "timestamp", "ts", "arrival")))
    yield "Time", ", else ".join(clocks)
    streams = "each source" if kind.source_field else "one stream"
    yield "Context", f"the recent past of {streams}" if kind.context else "none: records are judged alone"
