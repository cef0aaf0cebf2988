"""What a lasting change means for a topic's commands."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from cps_edge.model.commands import Action, Allowed, CommandTopic, Condition
from cps_edge.neighbours.commands import TIMING, as_value
from cps_train.runs.marks import Example

Shifts = Mapping[tuple[str, str], tuple[float, float]]
"""By source and field, the least and the most that it has moved."""


def accepting(topic: CommandTopic, example: Example, shifts: Shifts) -> CommandTopic:
    """With the values that were objected to, and with its conditions and responses at the new levels."""
    fields, latest = dict(topic.fields), dict(topic.latest)
    for record, sign in example.signs:
        if record.command == topic.topic and sign.way == "command" and sign.value is not None:
            old, value = fields.get(sign.field, Allowed()), sign.value
            reach = old.range
            if reach and isinstance(value, float):
                reach = min(reach[0], value), max(reach[1], value)
            fields[sign.field] = Allowed(tuple(dict.fromkeys((*old.values, value))), reach)
            latest |= {sign.field: value} if sign.field in latest else {}
    actions = tuple(_moved(each, topic, example, shifts) for each in topic.actions)
    return replace(topic, fields=fields, latest=latest, actions=actions)


def _moved(action: Action, topic: CommandTopic, example: Example, shifts: Shifts) -> Action:
    def moved(condition: Condition) -> Condition:
        if not (place := condition.place):
            return condition
        (low, high), (floor, ceiling) = condition.usual, condition.allowed
        least, most = shifts.get((place.source, place.field), (0.0, 0.0))
        seen = [low + least, high + most, *_when_ill_timed(action, topic, example, place.source, place.field)]
        usual = min(seen), max(seen)
        if usual == condition.usual:
            return condition
        return replace(condition, usual=usual, allowed=(usual[0] + floor - low, usual[1] + ceiling - high))

    if response := action.response:
        least, most = shifts.get((response.place.source, response.place.field), (0.0, 0.0))
        response = replace(response, threshold=response.threshold + (least if response.rises else most))
    return replace(action, conditions=tuple(map(moved, action.conditions)), response=response)


def _when_ill_timed(
    action: Action, topic: CommandTopic, example: Example, source: str, field: str
) -> Iterator[float]:
    """A field's value at each time when the incident objected to this action's moment."""
    for record, sign in example.replay.signs:  # Such an incident begins only when the command takes effect.
        own = action.field is None or (sign.field, sign.value) == (action.field, action.value)
        if record.command == topic.topic and sign.way == TIMING and own and sign[:2] in example.places:
            earlier = [each.record for each in example.results(source) if each.record.time <= record.time]
            if earlier and isinstance(value := as_value(earlier[-1].values.get(field)), float):
                yield value
