"""A site's commands, from its logs and the engineer's rules."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from cps_edge.errors import UserError, excerpt
from cps_edge.input.plan import Plan, stem
from cps_edge.input.values import LARGEST
from cps_edge.model.commands import Allowed, CommandTopic, Place, Rule
from cps_edge.neighbours.commands import as_value
from cps_train.data.knowledge import Knowledge, commanded
from cps_train.data.names import listing
from cps_train.data.rules import CommandRule, Where
from cps_train.neighbours.commands import Sent, learn_commands
from cps_train.neighbours.series import Series
from cps_train.plan.records import event_records

_MOST_SENT = 20_000


def site_commands(
    logs: Sequence[str], plan: Plan, site: Mapping[str, Series], known: Sequence[CommandTopic]
) -> tuple[Plan, list[CommandTopic]]:
    """Those that are `known` stay. Any topic too sparse to judge is one if something responds to it."""
    taken, routes = {each.topic for each in known}, {t: (r, s) for r in plan.routes for t, s in r.topics}
    wanted = {
        topic: source
        for topic, (route, source) in routes.items()
        if topic not in taken and (route.command or (source == topic and source not in site))
    }
    sent: dict[str, list[Sent]] = {topic: [] for topic in wanted}
    for record in (
        (each for path in logs for each in event_records(Path(path), plan, wanted)) if wanted else ()
    ):
        if (topic := record.command or record.source) in sent and len(sent[topic]) < _MOST_SENT:
            values = {name: value for name, e in record.values.items() if (value := as_value(e)) is not None}
            sent[topic].append(Sent(record.time - routes[topic][0].lead * record.timed, values))
    learned = [
        learn_commands(topic, wanted[topic], sorted(own, key=lambda each: each.time), site, plan.timezone)
        for topic, own in sent.items()
        if own
    ]
    promoted = {
        e.topic for e in learned if not routes[e.topic][0].command and any(a.response for a in e.actions)
    }
    parts = (
        replace(route, command=route.command or moved, topics=own)
        for route in plan.routes
        for moved in (False, True)
        if (own := tuple(each for each in route.topics if (each[0] in promoted) == moved))
    )
    found = [each for each in learned if routes[each.topic][0].command or each.topic in promoted]
    return replace(plan, routes=tuple(parts)), [*known, *found]


def with_knowledge(
    topics: Sequence[CommandTopic], entries: Iterable[Knowledge], plan: Plan | None
) -> list[CommandTopic]:
    """With what the config's [[fields]] say of commands."""
    fields = {each.topic: dict(each.fields) for each in topics}
    for entry in entries:
        for topic, name in commanded(entry, plan):
            if name in fields.get(topic, ()):
                fields[topic][name] = _informed(fields[topic][name], entry)
    return [replace(each, fields=fields[each.topic]) for each in topics]


def _informed(learned: Allowed, known: Knowledge) -> Allowed:
    allowed = Allowed() if known.ignore else Allowed(known.allow, known.allow) if known.allow else learned
    if (known.min is None and known.max is None) or (allowed.values and not allowed.range):
        return allowed
    low, high = allowed.range or (-LARGEST, LARGEST)
    low, high = (
        (low if known.min is None else max(low, known.min)),
        high if known.max is None else min(high, known.max),
    )
    return Allowed(allowed.values, (low, high))


def with_rules(
    topics: Sequence[CommandTopic], rules: Iterable[CommandRule], fields: Mapping[str, Sequence[str]]
) -> list[CommandTopic]:
    """`fields` has each source's. A rule that a typing error has switched off is worse than none."""
    topics, everything = list(topics), {name: list(own) for name, own in fields.items()}
    for topic in topics:
        everything.setdefault(topic.source, []).extend(topic.fields)

    def place(where: Where) -> Place:
        source = next((each for each in everything if where.source in (each, stem(each))), None)
        if source is None or where.field not in everything[source]:
            there = f"it has {listing(everything[source])}" if source else f"there are {listing(everything)}"
            raise UserError(
                f"a [[commands]] rule names {excerpt(where.field)} of {excerpt(where.source)}, but {there}"
            )
        return Place(source, where.field)

    for rule in rules:
        own = [at for at, e in enumerate(topics) if rule.to in (e.topic, e.source) and rule.field in e.fields]
        if not own:
            there = listing(f"{name} to {each.source}" for each in topics for name in each.fields) or "none"
            raise UserError(
                f"a [[commands]] rule names {excerpt(rule.field)} to {excerpt(rule.to)}, "
                f"but the commands in the logs are {there}"
            )
        state = rule.never_while
        limit = state.below if state.above is None else state.above
        assert limit is not None
        found = Rule(
            rule.field,
            as_value(rule.value),
            place(state),
            place(limit) if isinstance(limit, Where) else limit,
            above=state.above is not None,
        )
        for at in own:
            topics[at] = replace(topics[at], rules=tuple(dict.fromkeys((*topics[at].rules, found))))
    return topics
