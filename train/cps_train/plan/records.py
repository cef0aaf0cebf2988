"""A log's records, as the gateway would make them by a plan."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from cps_edge.errors import printable
from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.log import LogReader
from cps_edge.input.plan import Plan
from cps_edge.input.record import Notice, Record
from cps_edge.input.settings import InputSettings
from cps_train.plan.draw import heard

_BATCH = 20_000


def log_records(path: Path, plan: Plan, findings: list[str]) -> Iterator[list[Record]]:
    """In batches. What is no step of its source, such as a command between two polls, is left out."""
    fields = frozenset(name for route in plan.routes for name in route.fields)
    assembler, errors = Assembler(InputSettings(), plan, Wanted([fields])), Counter[str]()
    reader, example = LogReader(), ""
    messages = heard(reader.messages(path), plan.filters)
    noticed: dict[str, Notice] = {}
    while True:
        batch = list(islice(messages, _BATCH))
        records = assembler.assemble(batch, -math.inf if batch else math.inf)
        for each in records:
            if each.error and not each.values:
                errors[each.source] += 1
                example = example or f"{each.source}: {each.error}"
        while assembler.notices:
            notice = assembler.notices.popleft()
            noticed.setdefault(notice.label, notice)
        yield [each for each in records if each.values and not each.partial]
        if not batch:
            break
    if reader.problem:
        findings.append(reader.problem)
    for label, notice in noticed.items():
        remedy = " To have it judged, fit again on this log." * label.startswith("new-")
        findings.append(printable(f"{notice.source}: {notice.detail}{remedy}"))
    if errors:
        findings.append(printable(f"{errors.total():,} messages cannot be read, such as from {example}"))


def event_records(path: Path, plan: Plan, topics: Collection[str]) -> list[Record]:
    """Those of a few topics, commands included."""
    fields = frozenset(name for route in plan.routes for name in route.fields)
    assembler, sparkplug = (
        Assembler(InputSettings(), plan, Wanted([fields])),
        any("spBv1.0/" in e for e in topics),
    )
    # A Sparkplug command names its metrics by the aliases that births gave.
    messages = (
        each
        for each in heard(LogReader().messages(path), plan.filters)
        if each.topic in topics or (sparkplug and ("BIRTH/" in each.topic or each.topic.startswith("$")))
    )
    return [each for each in assembler.assemble(messages, math.inf) if each.values]
