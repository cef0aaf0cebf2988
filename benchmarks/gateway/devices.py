"""A simulated site of pumps with nine fields each, and models that know any number of them.

Only a few prototypes are simulated and fitted. Each device plays one of them.
"""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from scipy.signal import lfilter

from cps_edge.model.manifest import METADATA_KEY

PROTOTYPES = 20
_TOPIC = "sensors/pump"
_START, _INTERVAL = 1_767_225_600, 10


def name(device: int) -> str:
    return f"{_TOPIC}{device}"


def simulate(steps: int, *, linked: bool = False) -> pd.DataFrame:
    """One row for each step and prototype, in order of time. If `linked`, fours share a wandering load."""
    generator, step = np.random.default_rng(0), np.arange(steps)
    shared = lfilter([0.02], [1, -0.95], np.random.default_rng(1).normal(size=(PROTOTYPES // 4, steps)))

    def noisy(values: np.ndarray, deviation: float) -> np.ndarray:
        return (values + generator.normal(0, deviation, steps)).round(2)

    def pump(number: int) -> pd.DataFrame:
        size, period = generator.uniform(0.7, 1.4), generator.uniform(20, 50)
        setpoint = np.where(step // generator.integers(60, 120) % 2, 60, 70)
        load = 1 + shared[number // 4] if linked else setpoint / 70 + 0.15 * np.sin(step / period)
        fields = {
            "setpoint": setpoint,
            "valve": (np.sin(step / period) > -0.5).astype(int),
            "speed": noisy(1450 * load, 4),
            "flow": noisy(40 * size * load, 0.3),
            "pressure": noisy(2 + 3 * size * load, 0.03),
            "current": noisy(12 * size * load, 0.1),
            "voltage": noisy(400 - 2 * load, 0.8),
            "temperature": noisy(45 + 5 * np.sin(step / period - 1), 0.15),
            "vibration": noisy(1.5 + size * load, 0.08),
        }
        return pd.DataFrame({"source": name(number), "timestamp": _START + _INTERVAL * step, **fields})

    return pd.concat(map(pump, range(PROTOTYPES))).sort_values("timestamp", kind="stable")


def messages(records: list[bytes], devices: int, steps: range) -> Iterator[tuple[str, bytes]]:
    """Each device's topic and payload at each step. `records` are the rows of `simulate`."""
    return ((name(each), records[step * PROTOTYPES + each]) for step in steps for each in range(devices))


def write_model(fitted: Path, devices: int, output: Path) -> None:
    """Give each device its prototype's baseline, with slightly different numbers so that none are shared.

    Where prototypes vouch for each other, so does each set of their copies.
    """
    model, generator = onnx.load(fitted), random.Random(0)

    def vary(text: str) -> float:
        number = float(text)
        digits = max(len(text) - 2, 7)
        return number if number.is_integer() else float(f"{number * generator.gauss(1, 1e-5):.{digits}g}")

    (entry,) = (each for each in model.metadata_props if each.key == METADATA_KEY)
    manifest = json.loads(entry.value)
    (kind,) = manifest["kinds"]
    prototypes = [json.dumps(kind["baselines"][name(each)]) for each in range(PROTOTYPES)]
    for device in range(devices):
        baseline = json.loads(prototypes[device % PROTOTYPES], parse_float=vary)
        for witness in baseline.get("witnesses", ()):
            witness[0] = name(device - device % PROTOTYPES + int(witness[0].removeprefix(_TOPIC)))
        kind["baselines"][name(device)] = baseline
    entry.value = json.dumps(manifest, separators=(",", ":"))
    onnx.save(model, output)
