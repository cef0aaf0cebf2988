"""Two simulated plants with dynamics, and a gateway to send them through."""

import json

import numpy as np
import pandas as pd

from cps_edge.config import load_config
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_edge.service.monitor import Monitor
from tests.plant import START

DAY = 86_400
TROUBLE = 200
"""The record from which a cistern's trouble lasts."""


def cistern(records, seed=0, *, leak=0.0, stops=True, cycle=None):
    """A pump fills it from 8 below its setpoint to 8 above. A record a minute."""
    random, rows = np.random.default_rng(seed), []
    level, pump, heat, demand = 60.0, 0, 25.0, 9.0
    for minute in range(records):
        troubled, setpoint = minute >= TROUBLE, (60, 70, 55)[minute // 700 % 3]
        if troubled and cycle:
            pump = minute // cycle % 2
        elif level < setpoint - 8 or (level > setpoint + 8 and (stops or not troubled)):
            pump = int(level < setpoint)
        demand += (9 - demand) / 40 + random.normal(0, 0.3)
        level += (30 * pump - demand - leak * troubled) / 25
        heat += (20 + 30 * pump - heat) / 12
        readings = np.array([level, 30 * pump, demand, heat]) + random.normal(0, (0.08, 0.15, 0.15, 0.1))
        rows.append((START + seed * 10 * DAY + 60 * minute, *readings.round(2), pump, setpoint))
    return pd.DataFrame(rows, columns=["timestamp", "level", "inflow", "outflow", "heat", "pump", "setpoint"])


def room(days, first_day=0, warming=0.0):
    """Warm by day and cool by night, with a season of `warming` degrees a day. A record every 20 minutes."""
    elapsed = np.arange(days * 72) / 72
    random = np.random.default_rng(first_day)
    temperature = 20 - 3 * np.cos(2 * np.pi * elapsed) + warming * elapsed
    return pd.DataFrame(
        {
            "timestamp": START + (DAY * (first_day + elapsed)).round(),
            "temperature": (temperature + random.normal(0, 0.1, len(elapsed))).round(2),
            "supply": random.normal(230, 1, len(elapsed)).round(1),
        }
    )


class Gateway:
    def __init__(self, model, saved=None, **alerts):
        self.config = load_config(None, {"id": "gw", "topics": ["#"], "alerts": alerts})
        self._published = []
        self.monitor = Monitor(self.config, Model.load(model), self._published.append)
        if saved:
            self.monitor.restore(saved)

    def send(self, table, topic="sensors/plant", batch=24, arrivals=None):
        """Returns whether each row was flagged, and the alerts, each with the `row` that it came at."""
        self._published.clear()
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        times = table["timestamp"].tolist() if arrivals is None else list(arrivals)
        messages = [
            Message(topic, json.dumps(row).encode(), time, monotonic=time, trusted=True)
            for row, time in zip(rows, times, strict=True)
        ]
        for start in range(0, len(rows), batch):
            self.monitor.handle(part := messages[start : start + batch])
            self.monitor.tick(part[-1].monotonic, listening=True, wall=part[-1].arrived)
        flags, alerts = [], []
        for output in self._published:
            if "/verdicts/" in output.topic:
                flags.append(json.loads(output.payload)["attack"])
            elif output.topic.endswith("/alerts"):
                alert = json.loads(output.payload)
                row = np.searchsorted(table["timestamp"], pd.Timestamp(alert["time"]).timestamp() - 1e-3)
                alerts.append(alert | {"row": int(row)})
        return np.array(flags), alerts


def opened(alerts, health=False):
    return [each for each in alerts if each["state"] == "open" and each.get("health", False) == health]
