"""What was learned of a site's commands, in words."""

from collections.abc import Sequence
from typing import NamedTuple

from cps_edge.input.clock import DAY, format_duration
from cps_edge.model.commands import Action, Allowed, CommandTopic, Condition, Response, Rule


class ActionWords(NamedTuple):
    name: str
    seen: int
    conditions: list[str]
    response: str


class TopicWords(NamedTuple):
    topic: str
    allowed: list[str]
    actions: list[ActionWords]
    rules: list[str]


def commands_summary(topics: Sequence[CommandTopic]) -> str:
    actions = [action for each in topics for action in each.actions]
    learned = {
        "distinct commands": len(actions),
        "with a usual condition": sum(bool(each.conditions) for each in actions),
        "with a known response": sum(bool(each.response) for each in actions),
    }
    counts = ", ".join(f"{count:,} {words}" for words, count in learned.items())
    rules = sum(len(each.rules) for each in topics)
    return (
        f"Commands are watched on {len(topics):,} topic{'s' * (len(topics) > 1)}: {counts}."
        + f" Rules of yours: {rules:,}." * bool(rules)
    )


def topic_words(topic: CommandTopic) -> TopicWords:
    return TopicWords(
        topic.topic,
        [f"{name} may be {_allowed(each)}" for name, each in topic.fields.items()],
        [
            ActionWords(
                _action(each), each.seen, list(map(_condition, each.conditions)), _response(each.response)
            )
            for each in topic.actions
        ],
        list(map(_rule, topic.rules)),
    )


def _value(value: float | str) -> str:
    return repr(value) if isinstance(value, str) else f"{value:g}"


def _allowed(allowed: Allowed) -> str:
    if allowed.range:
        return f"from {allowed.range[0]:g} to {allowed.range[1]:g}"
    return " or ".join(map(_value, allowed.values)) or "anything"


def _action(action: Action) -> str:
    if action.field is None:
        return "more are switched on" if action.value == 1 else "fewer are switched on"
    return f"{action.field} = {_value(action.value)}"


def _condition(condition: Condition) -> str:
    if condition.place is None:
        start, end = (divmod(int(each % DAY) // 60, 60) for each in condition.allowed)
        return "the time is from {:02}:{:02} to {:02}:{:02}".format(*start, *end)
    low, high = (f"{each:.4g}" for each in condition.allowed)
    return f"{condition.place} is from {low} to {high}"


def _response(response: Response | None) -> str:
    if response is None:
        return ""
    move = "rises above" if response.rises else "falls below"
    alone = ", and never does so untold" * response.exclusive
    return (
        f"{response.place} {move} {response.threshold:.4g} within {format_duration(response.seconds)}{alone}"
    )


def _rule(rule: Rule) -> str:
    what = rule.field if rule.value is None else f"{rule.field} = {_value(rule.value)}"
    limit = f"{rule.limit:g}" if isinstance(rule.limit, int | float) else rule.limit
    return f"never {what} while {rule.place} is {'above' if rule.above else 'below'} {limit}"
