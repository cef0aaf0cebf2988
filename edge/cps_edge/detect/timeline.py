"""Where each of a source's records stands in time.

A record's own time is the more exact, and the gateway's monotonic clock the more trustworthy. So the own time
says how far apart records are, but only the gateway's clock can say that much time has passed.
"""

from math import inf, nan
from typing import NamedTuple

from cps_edge.arrays import Floats
from cps_edge.input.clock import CLOCK_IS_SET
from cps_edge.model.manifest import SPANS, Baseline, ContextPlan

SEASON_SPAN = 2
"""Limits are moved once in `SPANS[SEASON_SPAN]` records, by the average error over as many."""
_GAPS_BRIDGED = 10
"""After a gap of more than this many usual ones, a source's context starts afresh."""
_MISSED_AFTER = 1.5
_IN_STEP, _STEPS_TO_TRUST = 0.25, 3
"""A clock keeps step with the gateway's if so many gaps in a row agree within this share."""
_STEPS_TO_LEARN, _HOLE = 16, 1.75

Moment = tuple[float, float, float, float, int, int, int, int]
"""One row of `Moments`."""


class Moments(NamedTuple):
    """Columns with a row for each record."""

    time: Floats
    """Epoch seconds, as shown."""
    calendar: Floats
    """The same, or NaN while the gateway's own clock is all there is and has not been set."""
    clock: Floats
    """Seconds that only rise, and no faster than is believed."""
    gap: Floats
    """Seconds since the record before. NaN if the gap is unlike any in training."""
    records: Floats
    """The count of records since the source's context began."""
    slot: Floats
    """The record's number since the gateway first heard the source, counting records that never came."""
    first_slot: Floats
    """The slot at which the source's context began."""
    missed: Floats
    """How many records never came just before this one."""


class Timeline:
    __slots__ = (
        *("_behind", "_first_slot", "_followed_at", "_followed_clock", "_hole", "_in_step", "_lead"),
        *("_learned", "_longest", "_records", "_shortest", "_slot", "_widest"),
        *("clock", "heard", "interval", "leap", "lost", "restarted", "time", "watched"),
    )

    def __init__(self, baseline: Baseline, plan: ContextPlan | None) -> None:
        self._behind, self._in_step, self._widest = True, 0, 0.0
        self.use(baseline, plan)
        self.watched = baseline.period
        """From when to when its limits were last learned or followed, in epoch seconds."""
        self.restarted = False
        """Whether the latest record made the source's context start afresh."""
        self.time: float | None = None
        """The latest time by the source's own clock."""
        self.heard = self._followed_at = self._followed_clock = -inf
        self.clock = 0.0
        self._records = self._slot = self._first_slot = 0
        self._lead: float | None = None
        """How far its clock is ahead of the gateway's, once they have kept step."""
        self._hole = (0.0, 0.0, 0, 0)
        """The latest hole in its own times: from, to, the records that it lost and those that came late."""
        self.leap = 0.0
        """By how much the latest record's time leapt away from its arrival."""
        self.lost = 0
        """How many records the latest one showed to be missing, or -1 if it was one of them."""

    def use(self, baseline: Baseline, plan: ContextPlan | None) -> None:
        self.interval = baseline.interval or 0.0
        gaps = baseline.gaps or (plan and (plan.gap.low or 0.0, plan.max_gap))
        self._shortest, self._longest = gaps or (0.0, inf)
        self._learned = -1 if gaps else 0
        """From how many gaps its pace has been learned; -1 if the model gives it."""

    @property
    def has_pace(self) -> bool:
        return self._longest < inf and self.interval > 0

    @property
    def keeps_step(self) -> bool:
        """Whether its latest records arrived as far apart as their own times say."""
        return self._in_step >= _STEPS_TO_TRUST

    def resume(self, time: float, interval: float) -> None:
        """Go on from an earlier run, so that what was sent meanwhile is missed."""
        self.time = time
        if self._learned >= 0:
            self.interval = self._widest = interval
            self._longest, self._learned = _HOLE * interval, _STEPS_TO_LEARN

    def advance(self, time: float, now: float, timed: bool, shift: float = 0.0) -> Moment | None:
        """`now` is the monotonic time of a record's arrival. None if it fills a hole in the past."""
        self.leap, self.lost, self.restarted = 0.0, 0, False
        gap, believed = now - self.heard, True
        if timed and self.time is not None:
            start, end, lost, filled = self._hole
            # Once nothing later has come for long, it was the record after the hole that was out of place.
            if start < time < end and filled < 2 * lost and abs(gap) <= _GAPS_BRIDGED * self._longest:
                self._hole, self.lost = (start, end, lost, filled + 1), -(filled < lost)
                return None
            gap, believed = self._own_gap(time, self.time, now)
        elif timed:
            self.time = time
        elif self.time is not None and gap < inf:
            self.time += gap
        self.heard = now
        interval, longest = self.interval, self._longest
        slots = round(min(gap / interval, 1e9)) if interval and gap >= _MISSED_AFTER * interval else 1
        self._slot += slots
        if not self._records or (believed and gap > _GAPS_BRIDGED * longest):
            self.restarted = self._records > 0
            self._records, self._first_slot, slots = 0, self._slot, 1
        self._records += 1
        self.clock += gap if believed and gap < inf else interval
        # After a start or a gap a broker may deliver a backlog at once, which must not pass for a flood.
        self._behind = (
            self._records == 1 or gap > longest or (self._behind and not timed and gap < self._shortest / 2)
        )
        calendar, known_gap = time if timed or time > CLOCK_IS_SET else nan, nan if self._behind else gap
        missed = min(slots, _GAPS_BRIDGED) - 1
        return (
            time,
            calendar + shift,
            self.clock,
            known_gap,
            self._records,
            self._slot,
            self._first_slot,
            missed,
        )

    def season(self, time: float, arrived: float) -> float:
        """If the limits are due to move, the seconds since they last did; else NaN."""
        clock = self.clock - self._followed_clock
        if not 0 < self.interval * SPANS[SEASON_SPAN] <= clock:
            return nan
        seconds = min(clock, self.heard - self._followed_at)
        if seconds == inf:
            start, end = self.watched or (time, time)
            seconds = min(max(each - end, start - each) for each in (time, arrived))
        self._followed_clock, self._followed_at, self.watched = self.clock, self.heard, (time, time)
        return max(seconds, 0.0)

    def _own_gap(self, time: float, earlier: float, now: float) -> tuple[float, bool]:
        """The gap to go by, and whether that much time has really passed."""
        own, real, lead, longest = time - earlier, now - self.heard, time - now, self._longest
        self._in_step = self._in_step + 1 if abs(own - real) < _IN_STEP * own else 0
        if self._in_step >= _STEPS_TO_TRUST and own <= longest and (self._lead is None or lead > self._lead):
            self._lead = lead
        usual = -longest <= own <= longest
        # A record that comes slightly out of order counts as simultaneous.
        self.time = max(time, earlier) if usual else time
        if real < -longest:  # Only a file's times are their own arrival. Another file has begun.
            self._lead = None
            return inf, True
        if own < -longest or (self._lead is not None and lead > self._lead + longest):
            self.leap = own - real if self._lead is None or own < 0 else lead - self._lead
            if self._lead is None:
                return -own, False
            self._lead = lead
            return max(own if usual else real, 0.0), True
        if not usual:
            self.lost = max(1, round(own / self.interval) - 1) if self.interval else 0
            self._hole = earlier, time, self.lost, 0
        if self._learned >= 0 and own > 0:
            self._learn(own)
        if usual:
            return max(own, 0.0), True
        # In a backlog or a fast replay the gap may well be true, but nothing shows it.
        return own, self._lead is not None or real > own / 2

    def _learn(self, gap: float) -> None:
        """The pace of a source whose model has no clock, so that its lost records are counted too."""
        gap = min(gap, self._longest)
        self._learned += 1
        self.interval += (gap - self.interval) / min(self._learned, _STEPS_TO_LEARN)
        self._widest = max(gap, self._widest + (self.interval - self._widest) / (4 * _STEPS_TO_LEARN))
        if self._learned >= _STEPS_TO_LEARN:
            # One missing record doubles an even gap. For an uneven source, a gap must be far longer to count
            # as a hole.
            even = self._widest < _MISSED_AFTER * self.interval
            self._longest = self._widest * (_HOLE if even else _GAPS_BRIDGED)
