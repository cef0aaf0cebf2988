"""The stages that need no broker."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from cps_edge.config import Config
from cps_edge.errors import UserError
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_edge.service.batcher import BATCH
from cps_edge.service.monitor import Monitor
from cps_edge.tools.bench.figures import Figures, Work, summarise
from cps_edge.tools.bench.machine import memory_mb
from cps_edge.tools.bench.traffic import input_settings

Job = Callable[[], object]


def inference(model: Model, seconds: float) -> Figures:
    """The graph alone."""
    rows = np.array(model.manifest.kinds[0].selftest.rows, dtype=np.float64)
    generator = np.random.default_rng(0)

    def prepare(size: int) -> Job:
        features = generator.choice(rows, size)
        return lambda: model.run(features)

    return _measure(prepare, seconds)


def record_path(model: Model, payloads: Iterator[bytes], seconds: float) -> Figures:
    """From a payload's bytes to those of its verdict and alerts."""
    monitor = Monitor(Config(id="bench", input=input_settings(model.manifest)), model, publish=lambda _: None)

    def prepare(size: int) -> Job:
        messages = [
            Message("bench", payload, time.time(), monotonic=time.monotonic())
            for payload in islice(payloads, size)
        ]
        return lambda: monitor.handle(messages)

    figures = _measure(prepare, seconds)
    counters = monitor.counters()
    if counters["rejected"] or not counters["verdicts"]:
        raise UserError("not every record suits this model; `cps-edge predict` shows why")
    return figures


def _measure(prepare: Callable[[int], Job], seconds: float) -> Figures:
    prepare(BATCH)()
    latencies, _ = _repeat(lambda: prepare(1), seconds / 2)
    durations, cpu_seconds = _repeat(lambda: prepare(BATCH), seconds / 2)
    return summarise(latencies, Work(BATCH * len(durations), sum(durations), cpu_seconds), memory_mb())


def _repeat(prepare: Callable[[], Job], seconds: float) -> tuple[list[float], float]:
    durations: list[float] = []
    cpu_seconds, deadline = 0.0, time.monotonic() + seconds
    while not durations or time.monotonic() < deadline:
        job = prepare()
        cpu_before, before = time.process_time(), time.perf_counter()
        job()
        durations.append(time.perf_counter() - before)
        cpu_seconds += time.process_time() - cpu_before
    return durations, cpu_seconds
