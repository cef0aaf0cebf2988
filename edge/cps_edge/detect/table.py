"""What the gateway remembers of one kind's sources: arrays with a row for each."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cps_edge.arrays import Indices

NOBODY = 0
"""The row of a source that has none. It stays as every row starts."""


class Table:
    def __init__(self) -> None:
        self.columns: dict[str, NDArray[Any]] = {}
        self._blanks: dict[str, ArrayLike] = {}
        self._length = 1

    @property
    def row_bytes(self) -> int:
        return sum(each[0].nbytes for each in self.columns.values())

    def column(
        self, name: str, shape: tuple[int, ...], blank: ArrayLike = 0.0, dtype: DTypeLike = np.float64
    ) -> NDArray[Any]:
        """It is made when it is first asked for. Keep no view of it, since `clear` may move its data."""
        if (found := self.columns.get(name)) is None:
            found = self.columns[name] = np.full((self._length, *shape), blank, dtype)
            self._blanks[name] = blank
        return found

    def clear(self, rows: int | Indices, but: str = "") -> None:
        """Make rows as new, and make room for one that is new."""
        if isinstance(rows, int) and rows >= self._length:
            self._length = rows + 1 + min(rows, 255)
            for each in self.columns.values():
                # In place, so that a large table never exists twice.
                each.resize((self._length, *each.shape[1:]), refcheck=False)
        for name, each in self.columns.items():
            if name != but:
                each[rows] = self._blanks[name]

    def copy(self, row: int, other: "Table", other_row: int) -> None:
        for name, each in other.columns.items():
            self.column(name, each.shape[1:], other._blanks[name], each.dtype)[row] = each[other_row]
