"""Reading messages one by one, without joining them."""

import json

import msgspec

from cps_edge.input.intake import Intake
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings

NOW = 1_760_000_000


def message(topic, payload, arrived=NOW, *, retained=False):
    if not isinstance(payload, bytes):
        payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
    return Message(topic, payload, arrived, retained)


class Reader:
    def __init__(self, **settings):
        self.intake = Intake(msgspec.convert(settings, InputSettings))
        self.decoder = self.intake.decoder

    def read(self, topic, payload, **flags):
        return self.intake.read(message(topic, payload, **flags))

    def shown(self, topic, payload):
        return [each.error or each.values for each in self.read(topic, payload)]
