"""What is particular to recordings, whose rows the gateway has already joined from messages."""

import numpy as np
import pandas as pd

from cps_edge.arrays import Mask
from cps_edge.input.plan import stem
from cps_edge.input.recording import SOURCE_KEY


def start_up_rows(table: pd.DataFrame, shapes: list[frozenset[str]]) -> Mask:
    """The rows that were written before all of a source's topics had been heard. A shape is a row's keys.

    They would teach the model that the late fields are optional. Such rows lie in a source's first tenth,
    and after the last of them comes a row with the same fields and more for the first time.
    """
    codes, distinct = pd.factorize(np.array(shapes))
    sources, names = pd.factorize(
        table[SOURCE_KEY].fillna("") if SOURCE_KEY in table else np.zeros(len(table))
    )
    early = np.zeros(len(table), dtype=bool)
    for rows in table.groupby(
        pd.factorize(pd.Index([stem(str(each)) or each for each in names]))[0][sources]
    ).indices.values():
        own, opening = codes[rows], len(rows) // 10
        spans = {code: np.flatnonzero(own == code)[[0, -1]] for code in set(own[: opening + 1].tolist())}
        lasting = [(distinct[code], first) for code, (first, last) in spans.items() if last > opening]
        for code, (_, last) in spans.items():
            if any(last < first and distinct[code] < fuller for fuller, first in lasting):
                early[rows[own == code]] = True
    return early
