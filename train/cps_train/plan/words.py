"""The plan, for a person to check."""

from collections.abc import Sequence
from itertools import accumulate

from cps_edge.input.clock import format_duration
from cps_edge.input.plan import Plan, Route

HEADINGS = ("Topic", "Source", "Fields", "Time", "An absent field is")
_NAMED, _MOST_ROUTES, _WIDTH = 8, 40, 40


def plan_table(plan: Plan) -> list[tuple[str, ...]]:
    """A row for each group of topics that behave alike."""
    routes = sorted(plan.routes, key=lambda route: route.topics[0][::-1])
    rows: list[tuple[str, ...]] = [
        (
            _some([topic for topic, _ in route.topics], 1),
            _some([source for _, source in route.topics], 1),
            "commands: " * route.command + _some(route.fields, _fitting(route.fields)),
            "its own" if route.timed else "of arrival",
            _absence(route),
        )
        for route in routes[:_MOST_ROUTES]
    ]
    if more := sum(len(route.topics) for route in routes[_MOST_ROUTES:]):
        rows.append((f"and {more:,} more", "", "", "", ""))
    return rows


def plan_summary(plan: Plan) -> str:
    zone = f" The site's time zone is {plan.timezone}; --timezone names another." if plan.timezone else ""
    return f"The gateway will subscribe to {_some(plan.filters, _NAMED)}.{zone}"


def _absence(route: Route) -> str:
    if route.command:
        return "not commanded"
    if route.mode in ("changes", "tags") or (route.shared and not route.awaited):
        return f"unchanged for {format_duration(max(route.stale.values()))}" if route.stale else "unchanged"
    return "missing"


def _fitting(names: Sequence[str]) -> int:
    """How many have room in a column."""
    return max(1, sum(width <= _WIDTH for width in accumulate(len(name) + 2 for name in names)))


def _some(names: Sequence[str], most: int) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + f" and {len(distinct) - most:,} more" * (len(distinct) > most)
