"""From bytes to what is published, with a clock that the test moves and a model that it controls."""

import json
import random
from itertools import count

import msgspec

from cps_edge.alerts.alert import Alert
from cps_edge.config import load_config
from cps_edge.input.record import Message
from cps_edge.service.monitor import Monitor
from tests.models import LIMIT, NAMED, model_of

MODEL = model_of("level flow", labelled=True, interval=1.0)
LEVELS = {"MPCI": NAMED, "unknown": LIMIT}


BOOTED = 1_767_225_600


def config_of(config=None, **alerts):
    return load_config(None, {"id": "gw", "topics": ["#"], "alerts": alerts} | (config or {}))


class Rig:
    """Each method returns the alerts that were published meanwhile."""

    def __init__(self, model=MODEL, config=None, *, saved=None, wall=BOOTED, **alerts):
        self.published, self.verdicts, self.incidents = [], [], b""
        self.monitor = Monitor(config_of(config, **alerts), model, self._publish)
        self.monitor.pipeline.strict = True
        self.now, self.wall = 0.0, wall
        """The monotonic clock, and how far the wall clock is ahead of it."""
        self._random, self._numbers = random.Random(0), count()
        self.monitor.tick(self.now, False, wall)
        if saved:
            self.monitor.restore(saved)
        self.monitor.tick(self.now, True, wall)

    def _publish(self, output):
        if output.topic == "cps/gw/alerts":
            self.published.append(msgspec.json.decode(output.payload, type=Alert))
        elif output.topic == "cps/gw/incidents":
            self.incidents = output.payload
        elif output.topic.startswith("cps/gw/verdicts/") and self.verdicts is not None:
            self.verdicts.append(json.loads(output.payload))

    def alerts(self, _done=None):
        alerts, self.published = self.published, []
        return alerts

    def message(self, topic, payload, retained=False):
        encoded = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return Message(topic, encoded, self.now + self.wall, retained, 0, self.now)

    def publish(self, topic, *payloads, retained=False):
        return self.alerts(self.monitor.handle([self.message(topic, each, retained) for each in payloads]))

    def play(self, stream):
        """One batch of messages, each given as its time of arrival, its topic and its payload."""
        messages = []
        for arrival, topic, payload in stream:
            self.now = arrival
            messages.append(self.message(topic, payload))
        return self.alerts(self.monitor.handle(messages))

    def send(self, source="tank", records=1, label="normal", levels=None):
        if levels is None:
            levels = [LEVELS.get(label) or self._random.gauss(5, 1) for _ in range(records)]
        return self.publish(
            source, *({"timestamp": next(self._numbers), "level": each, "flow": 5} for each in levels)
        )

    def reject(self, source="tank", times=1):
        return self.publish(source, *[{"level": None, "flow": 5}] * times)

    def wait(self, seconds=1, sending=(), listening=True):
        alerts = []
        for _ in range(int(seconds)):
            for source in sending:
                alerts += self.send(source)
            self.now += 1
            alerts += self.alerts(self.monitor.tick(self.now, listening, self.now + self.wall))
        return alerts

    def trouble(self, label, detail):
        return self.alerts(self.monitor.trouble(label, detail))

    def recover(self, payload):
        return self.alerts(self.monitor.recover_incidents(payload))

    def reload(self, model, config=None):
        return self.alerts(self.monitor.reload(config_of(config), model))

    def status(self):
        return msgspec.json.decode(msgspec.json.encode(self.monitor.status()))


def told(alerts):
    return [(alert.state, alert.source, alert.label) for alert in alerts]


def timed(start, stop):
    return [{"timestamp": n, "level": 5, "flow": 5} for n in range(start, stop)]
