"""Cutting the inbox into batches for the pipeline."""

import math
import time

from cps_edge.mqtt.inbox import fingerprint
from cps_edge.mqtt.session import Session
from cps_edge.records.clock import format_time
from cps_edge.records.reading import record_key
from cps_edge.records.record import Message, Record, Rejection
from cps_edge.service.pipeline import Pipeline
from cps_edge.service.state import CRASHES_ALLOWED, StateFolder

BATCH = 128
"""Its messages are acknowledged together, and until then take up room in the broker's queue."""


class Feed:
    def __init__(self, session: Session, pipeline: Pipeline, state: StateFolder) -> None:
        self._session, self._pipeline, self._state = session, pipeline, state
        self._latest_qos = 0

    def advance(self) -> None:
        """Score one batch, if there is one and the broker keeps up."""
        if not self._session.has_room:
            return
        if self._session.inbox:
            self._score_batch()
        elif self._pipeline.intake.deadline:
            self.flush(time.time())

    def flush(self, now: float = math.inf) -> None:
        """Score the joined rows that have waited long enough by `now`; by default, all."""
        rows = self._pipeline.intake.due(now)
        self._pipeline.judge(rows, [self._latest_qos] * len(rows))

    def seconds_until_due(self) -> float:
        deadline = self._pipeline.intake.deadline
        return max(0, deadline - time.time()) if deadline and self._session.has_room else math.inf

    def _score_batch(self) -> None:
        inbox, take = self._session.inbox, self._pipeline.intake.take
        items: list[Record | Rejection] = []
        levels: list[int] = []
        for _ in range(min(len(inbox), BATCH)):
            delivery = inbox.pop()
            if not delivery.wanted:
                continue
            self._pipeline.counts["messages"] += 1
            self._latest_qos = 1 if delivery.packet_id else 0
            if delivery.duplicate and self._session.counters["connections"] == 1:
                self._pipeline.judge(items, levels)
                items, levels = [], []
                self._score_suspect(delivery.message)
                continue
            taken = take(delivery.message)
            items += taken
            levels += [self._latest_qos] * len(taken)
            if len(items) >= BATCH:
                break
        self._pipeline.judge(items, levels)
        self._session.acknowledge_popped()

    def _score_suspect(self, message: Message) -> None:
        """An earlier run was sent this message and never acknowledged it, perhaps because it died of it."""
        mark = fingerprint(message)
        if self._state.is_fatal(mark):
            key, when = record_key(message.topic, message.payload), format_time(message.arrived)
            error = f"cps-edge died {CRASHES_ALLOWED} times while it read this message, so it is skipped"
            self._pipeline.reject([Rejection(key=key, source=message.topic, time=when, error=error)])
            return
        with self._state.suspecting(mark):
            items = self._pipeline.intake.take(message)
            self._pipeline.judge(items, [1] * len(items))
