"""Logs of messages as tables, by the site's plan."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from cps_edge.errors import UserError
from cps_edge.input.log import open_lines
from cps_edge.input.plan import Plan
from cps_edge.input.recording import REF_KEY, SOURCE_KEY, TIME_KEY
from cps_edge.model.manifest import Field
from cps_train.data.config import Config
from cps_train.data.documents import table_of
from cps_train.data.zones import choose_zone, desktop_zone
from cps_train.plan.draw import draw_plan
from cps_train.plan.records import log_records
from cps_train.plan.routes import held_fields


def is_log(path: Path) -> bool:
    try:
        found, lines = open_lines(path)
    except UserError:  # It is no text. The reader of tables will say what it is.
        return False
    with closing(lines):
        return found


def with_plan(paths: Iterable[Path | str], config: Config) -> tuple[Config, list[str]]:
    """The config with a plan that covers the logs among the files, and what the user should know of it."""
    if not (logs := [path for path in map(Path, paths) if is_log(path)]):
        return config, []
    drawn = draw_plan(logs, config.input, config.plan)
    plan, findings = drawn.plan, list(drawn.findings)
    if not (zone := config.timezone or plan.timezone):
        zone = choose_zone(drawn.offsets)[0]
        one_offset = len({offset for _, offset in drawn.offsets}) == 1
        plan = replace(plan, zone_guessed=one_offset and zone != desktop_zone())
    plan = replace(plan, timezone=zone)
    return replace(config, plan=plan, timezone=zone, logs=tuple(map(str, logs))), findings


def read_log(path: Path, config: Config, findings: list[str]) -> pd.DataFrame:
    plan = config.plan or draw_plan([path], config.input).plan
    return table_of(
        {TIME_KEY: each.time, SOURCE_KEY: each.source, **({} if each.ref is None else {REF_KEY: each.ref})}
        | each.values
        for records in log_records(path, plan, findings)
        for each in records
    )


def with_held(fields: Sequence[Field], plan: Plan | None, sources: Collection[str]) -> tuple[Field, ...]:
    """No record is rejected for want of a field that is sent only now and then."""
    ours, routes = set(sources), plan.routes if plan else ()
    topics = ((route, topic) for route in routes for topic, source in route.topics if source in ours)
    held = {name for route, topic in topics for name in held_fields(route, topic)}
    return tuple(replace(each, required=False, held=True) if each.name in held else each for each in fields)
