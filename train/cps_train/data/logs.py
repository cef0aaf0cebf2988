"""Logs of messages as tables, by the site's plan."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
from msgspec import structs

from cps_edge.errors import UserError
from cps_edge.input.log import open_lines
from cps_edge.input.recording import REF_KEY, SOURCE_KEY, TIME_KEY
from cps_train.data.config import Config
from cps_train.data.documents import table_of
from cps_train.data.rows import Dataset
from cps_train.data.zones import choose_zone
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
    zone = config.timezone or drawn.plan.timezone or choose_zone(drawn.offsets)[0]
    return structs.replace(config, plan=structs.replace(drawn.plan, timezone=zone), timezone=zone), [
        *drawn.findings
    ]


def read_log(path: Path, config: Config, findings: list[str]) -> pd.DataFrame:
    plan = config.plan or draw_plan([path], config.input).plan
    return table_of(
        {TIME_KEY: each.time, SOURCE_KEY: each.source, **({} if each.ref is None else {REF_KEY: each.ref})}
        | each.values
        for records in log_records(path, plan, findings)
        for each in records
    )


def as_planned(dataset: Dataset, config: Config) -> Dataset:
    """No record is rejected for want of a field that is sent only now and then."""
    if (plan := config.plan) is None:
        return dataset
    sources = set(dataset.train.source_names)
    routes = ((route, topic) for route in plan.routes for topic, source in route.topics if source in sources)
    held = {name for route, topic in routes for name in held_fields(route, topic)}
    fields = (structs.replace(e, required=False, held=True) if e.name in held else e for e in dataset.fields)
    return replace(dataset, fields=tuple(fields), plan=plan)
