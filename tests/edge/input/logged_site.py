"""A small simulated site as its messages, with the habits that make a site hard to read."""

import json
import math
import random

from cps_edge.input.clock import format_time
from cps_edge.input.log import log_line
from cps_edge.input.record import Message
from tests.edge.input.sparkplug_node import EdgeNode
from tests.plant import START

MINUTE = 60
HISTORY = 900
"""Minutes."""
SIEMENS = "ie/d/j/simatic/v1/s7c1/dp/r/Line1/default"


def time_of(minute):
    return START + minute * MINUTE


def fan_node(session=7, fields=("rpm", "draught")):
    return EdgeNode(dict.fromkeys(fields, "DOUBLE"), session=session)


def fan_values(minute):
    noise = random.Random(minute).gauss
    return {"rpm": round(noise(1400, 5), 1), "draught": round(noise(30, 0.5), 2)}


def traffic(first, last):
    """Each message's time, topic and payload. Every device reports once a minute."""
    node = fan_node()
    for minute in range(first, last):
        noise, now = random.Random(-minute).gauss, time_of(minute)
        level = round(4 + math.sin(minute / 9) + noise(0, 0.02), 2)
        yield now, "sensors/tank", {"level": level, "inflow": round(noise(12, 0.3), 2)}
        yield now + 1, "sensors/pump", {"flow": round(noise(20, 0.3), 2), "current": round(noise(7, 0.1), 2)}
        yield now + 2, "sensors/cold", {"timestamp": now + 2, "temp": round(noise(4, 0.2), 2)}
        yield now + 3, "sensors/spare", {"timestamp": now + 3, "temp": round(noise(21, 0.2), 2)}
        yield (
            now + 4,
            "sensors/room",
            {"co2": round(noise(600, 20), 3)} | ({"humidity": 40 + minute} if minute < 2 else {}),
        )
        stamp = format_time(now + 5)
        values = [{"id": "101", "qc": 3, "ts": stamp, "val": round(noise(50, 0.5), 2)}]
        yield now + 5, SIEMENS, {"seq": minute, "vals": values}
        node.time = (now + 5) * 1000
        if minute == first:
            yield now + 6, *node.birth()
        yield now + 6, *(node.device_birth if minute == first else node.data)(fan_values(minute), "fan")
        if minute % 97 == 40:
            yield now + 20, "controllers/tank", {"stop_level": 5.8}
        if minute % 131 == 120:
            yield now + 30, "controllers/pump", {"speed": 50}


def log_lines(messages):
    return [
        log_line(Message(topic, payload if type(payload) is bytes else json.dumps(payload).encode(), time))
        for time, topic, payload in sorted(messages, key=lambda each: each[0])
    ]


def write_log(path, messages):
    path.write_bytes(b"".join(log_lines(messages)))
    return path
