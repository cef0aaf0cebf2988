"""The latest distinct values of something in a stream.

A value is known by its checksum, so one new value in 17 million passes for a recent one.
"""

from zlib import crc32

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.batch import Batch
from cps_edge.detect.table import Table

REMEMBERED = 256
NEVER = 1e9
"""Stands for the seconds since something that the stream has not shown."""
_MARK = 4
"""The bytes of a checksum."""


def ages(batch: Batch, table: Table, name: str, rows: Floats, clock: Floats | None = None) -> list[float]:
    """The seconds since each row last occurred, or NEVER. Without a clock, 0 for one that has occurred.

    With a clock, a row that has a missing value is passed over.
    """
    all_marks = table.column(name, (REMEMBERED * _MARK,), dtype=np.uint8)
    marks = bytearray(all_marks[batch.sources])
    all_times = table.column(f"{name}, times", (REMEMBERED * (clock is not None),))
    times = all_times[batch.sources]
    ticks, stamps = [] if clock is None else clock[:, 0].tolist(), times.reshape(-1).data
    skipped: list[bool] = (
        np.logical_or.reduce(np.isnan(rows), axis=1).tolist() if ticks else [False] * len(rows)
    )
    content, size, found = rows.tobytes(), rows[0].nbytes, [NEVER] * len(rows)
    for number, run in enumerate(batch.each_run()):
        start = number * REMEMBERED * _MARK
        end = start + REMEMBERED * _MARK
        for record in run:
            if skipped[record]:
                continue
            mark = (crc32(content[record * size : (record + 1) * size]) or 1).to_bytes(_MARK)
            at = marks.find(mark, start, end)
            while at > 0 and at % _MARK:
                at = marks.find(mark, at + 1, end)
            if at >= 0:
                found[record] = ticks[record] - stamps[at // _MARK] if ticks else 0.0
            # They are kept in the order in which they last occurred, so the first makes way for a new one.
            at = max(at, start)
            marks[at:end] = marks[at + _MARK : end] + mark
            if ticks:
                last = end // _MARK - 1
                stamps[at // _MARK : last] = stamps[at // _MARK + 1 : last + 1]
                stamps[last] = ticks[record]
    all_marks[batch.sources] = np.frombuffer(marks, np.uint8).reshape(len(times), -1)
    all_times[batch.sources] = times
    return found
