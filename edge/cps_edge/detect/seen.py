"""The latest distinct values of something in a stream.

A value is known by its checksum, so one new value in 17 million passes for a recent one.
"""

from zlib import crc32

import numpy as np

from cps_edge.arrays import FLOAT_BYTES, Floats
from cps_edge.detect.batch import Batch
from cps_edge.detect.table import Table

REMEMBERED = 256
NEVER = 1e9
"""Stands for the seconds since something that the stream has not shown."""
_MARK = 4
"""The bytes of a checksum."""

WINDOW = 12
"""So many values of a reading in a row do not recur by chance, if most of them differ."""
_SAMPLED, _WINDOWS, _WINDOW_MARK = 4, 96, 3
"""One window in four is remembered, so these reach back about 400 records."""
_MIXING = np.array([crc32(bytes([at])) | 1 for at in range(2 * WINDOW)], dtype=np.uint32)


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


def repeats(batch: Batch, table: Table, windows: Floats) -> Floats:
    """By record and field: how many sampled windows in a row have occurred lately.

    A window is sampled by its content, so a replay offers the same ones as the original did.
    """
    count, fields, _ = windows.shape
    halves = windows.view(np.uint32)
    hashes = (halves ^ (halves >> 13)) @ _MIXING
    whole = ~np.isnan(windows.sum(axis=2))
    sampled = whole & (hashes < 2**32 // _SAMPLED)
    counts, state = np.zeros((count, fields)), table.column("repeats", (fields,))
    all_marks = table.column("windows", (fields, _WINDOWS * _WINDOW_MARK), dtype=np.uint8)
    marks, runs = bytearray(all_marks[batch.sources]), state[batch.sources].ravel().tolist()
    records, own_fields = sampled.nonzero()
    chosen, places = windows[records, own_fields], (batch.runs[records] * fields + own_fields).tolist()
    ordered = np.sort(chosen)
    varied = ((ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) + 1 > WINDOW / 2).tolist()
    content, size, found = chosen.tobytes(), WINDOW * FLOAT_BYTES, []
    for at, place in enumerate(places):
        run = 0.0
        if varied[at]:
            mark = crc32(content[at * size : (at + 1) * size]).to_bytes(_MARK)[:_WINDOW_MARK]
            start = place * _WINDOWS * _WINDOW_MARK
            end = start + _WINDOWS * _WINDOW_MARK
            run = runs[place] + 1 if marks.find(mark, start, end) >= 0 else 0.0
            marks[start:end] = marks[start + _WINDOW_MARK : end] + mark
        runs[place] = run
        found.append(run)
    counts[records, own_fields] = found
    all_marks[batch.sources] = np.frombuffer(marks, np.uint8).reshape(-1, *all_marks.shape[1:])
    moving = whole & (windows[:, :, -1] != windows[:, :, -2])
    return np.where(moving, batch.hold(state, counts, sampled)[1], np.nan)
