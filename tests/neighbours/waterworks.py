"""A simulated pump that fills a tank on a controller's commands, as messages from devices out of step."""

import json
import math
import random
from itertools import islice

from cps_edge.input.log import log_line
from cps_edge.input.record import Message
from tests.edge.monitor.rig import BOOTED, Rig

HOUR, DAY = 3_600, 86_400
HISTORY = 6 * DAY
_REPORTS = {"pump": (4, 11), "tank": (5, 37), "outlet": (5, 23), "gauge": (6, 48), "weather": (10, 5)}
"""Every so many minutes, at this second."""


class Waterworks:
    """Times are seconds since BOOTED. A test changes the attributes while it runs."""

    def __init__(self, seed=0, start=0):
        self._random, self.now = random.Random(seed), start
        self.level, self.demand, self.air = 4.0, 0.0, 10.0
        self.told, self.running, self.stop_level = 0, 0, 6.0
        self.obeys, self.leak = True, 0.0
        self.forge = {}
        """By device, a function of its true values. It may return None, for silence."""
        self._sent = [self.command(cmd=0), (start + 1, "controllers/tank", {"stop_level": 6.0})]

    def command(self, **values):
        self.told = values.get("cmd", self.told)
        return self.now + 55, "controllers/pump", values

    def send(self, message):
        self._sent.append(message)

    def run(self, seconds):
        """Each message's time of arrival, topic and payload."""
        for _ in range(int(seconds // 60)):
            self._sent += self._minute()
            self.now += 60
        sent, self._sent = sorted(self._sent, key=lambda each: each[0]), []
        return [(time, topic, {"timestamp": BOOTED + time} | values) for time, topic, values in sent]

    def _minute(self):
        gauss = self._random.gauss
        self.running = self.told if self.obeys else self.running
        self.demand, self.air = 0.99 * self.demand + gauss(0, 1.2), 0.999 * self.air + gauss(0.01, 0.05)
        drawn = 45 + self.demand + 5 * math.sin(self.now / DAY * math.tau)
        self.level += (100 * self.running - drawn - self.leak) / 4000
        values = {
            "pump": {
                "run": self.running,
                "flow": round(self.running * (110 - 2 * self.level + gauss(0, 0.5)), 1),
            },
            "tank": {"level": round(self.level + gauss(0, 0.01), 2)},
            "outlet": {"flow": round(drawn + gauss(0, 0.4), 1)},
            "gauge": {"pressure": round(2 + self.level / 10 - drawn / 200 + gauss(0, 0.003), 3)},
            "weather": {"temperature": round(self.air + gauss(0, 0.1), 2)},
        }
        for name, (minutes, second) in _REPORTS.items():
            if not self.now // 60 % minutes and (own := self.forge.get(name, dict)(values[name])):
                yield self.now + second, f"sensors/{name}", own
        if self.level > self.stop_level if self.told else self.level < 3.5:
            yield self.command(cmd=1 - self.told)

    def run_until(self, condition):
        sent = []
        for _ in islice(iter(lambda: condition(self), True), 2000):
            sent += self.run(60)
        return sent


def write_log(path, stream):
    messages = (Message(topic, json.dumps(values).encode(), BOOTED + time) for time, topic, values in stream)
    path.write_bytes(b"".join(map(log_line, messages)))
    return path


class Shift:
    """A gateway that watches the plant after its history."""

    def __init__(self, model, seed=1, config=None, forged=None, **alerts):
        self.plant, self.rig, self.alerts = Waterworks(seed, HISTORY), None, []
        self.plant.forge.update(forged or {})
        self.start(model, config, **alerts)
        self.run(8 * HOUR)

    def start(self, model, config=None, saved=None, **alerts):
        self._started = self.plant.now
        self.rig = Rig(model, config, saved=saved, wall=BOOTED + self._started, **alerts)
        self.alerts += self.rig.alerts()

    def play(self, stream):
        self.alerts += self.rig.play((time - self._started, *rest) for time, *rest in stream)

    def run(self, seconds):
        self.play(self.plant.run(seconds))

    def run_until(self, condition):
        self.play(self.plant.run_until(condition))

    def incidents(self):
        """The latest alert of each attack."""
        return list({each.incident: each for each in self.alerts if not each.health}.values())

    def opened(self):
        return [each for each in self.alerts if each.state == "open" and not each.health]
