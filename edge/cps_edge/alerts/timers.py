"""The gateway's clock, and what falls due by it. Whoever moves it may read it from a log."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

_ASKED_AGAIN_SECONDS = 60.0


class Timers:
    def __init__(self) -> None:
        self.now, self.deadline = -math.inf, math.inf
        """By the monotonic clock."""
        self.offset = 0.0
        """How far the wall clock is ahead of that."""
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._order, self._goal = count(), -math.inf

    @property
    def wall(self) -> float:
        return self.now + self.offset

    def at(self, due: float, action: Callable[[], object]) -> None:
        if due < math.inf:
            heappush(self._queue, (due, next(self._order), action))
            self.deadline = self._queue[0][0]

    def keep_until(self, due: Callable[[], float], action: Callable[[], object]) -> None:
        """For a time that keeps changing. It is asked for again when the last answer has come, or sooner."""
        soonest = min(due(), max(self.now, self._goal) + _ASKED_AGAIN_SECONDS)
        self.at(soonest, lambda: action() if due() <= self.now else self.keep_until(due, action))

    def advance(self, now: float) -> None:
        """Do what is due by then, each at its own time."""
        self._goal = now
        while self.deadline <= now:
            due, _, action = heappop(self._queue)
            self.deadline = self._queue[0][0] if self._queue else math.inf
            self.now = max(self.now, due)
            action()
        if now > self.now:
            self.now = now
