"""A history once it is read: encoded rows, and what they mean."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.input.plan import Plan
from cps_edge.model.manifest import Class, Field

NORMAL = 0
UNLABELLED = -1
FEWEST_ROWS = 200
"""With fewer normal rows, nothing can be said of what is normal for a source."""


@dataclass(frozen=True)
class Rows:
    """Records as the gateway would encode them, in time order if there is a clock."""

    values: Floats
    """One column a field."""
    labels: Indices
    """Positions in `classes`, or UNLABELLED."""
    classes: tuple[Class, ...]
    """The normal class, then the others that the model knows, then any that only these rows have."""
    times: Floats | None = None
    """Epoch seconds."""
    sources: Indices | None = None
    """Positions in `source_names`."""
    source_names: tuple[str, ...] = ()
    vouched: Mask | None = None
    """Rows of incidents that the user has called false."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def streams(self) -> Indices:
        return np.zeros(len(self), dtype=np.intp) if self.sources is None else self.sources

    def by_stream(self) -> list[tuple[str, Indices]]:
        """Each stream's source and rows. A source whose past is cut in pieces has a stream for each."""
        order = np.argsort(self.streams, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self.streams[order])) + 1) if len(self) else []
        names = self.source_names
        return [(names[self.streams[part[0]]] if names else "", part) for part in parts]

    def by_source(self) -> dict[str, Indices]:
        parts: dict[str, list[Indices]] = {}
        for name, part in self.by_stream():
            parts.setdefault(name, []).append(part)
        return {name: np.sort(np.concatenate(own)) for name, own in parts.items()}

    def of_sources(self, names: Collection[str]) -> "Rows":
        return self.take(
            np.isin(self.streams, [i for i, name in enumerate(self.source_names) if name in names])
        )

    def take(self, which: Indices | Mask | slice) -> "Rows":
        return replace(
            self,
            values=self.values[which],
            labels=self.labels[which],
            times=None if self.times is None else self.times[which],
            sources=None if self.sources is None else self.sources[which],
            vouched=None if self.vouched is None else self.vouched[which],
        )


def without_failed(rows: Rows, fields: Sequence[Field]) -> Rows:
    """With each field's fault codes as missing values."""
    values = rows.values.copy()
    for column, each in zip(values.T, fields, strict=True):
        column[np.isin(column, each.fault_codes)] = np.nan
    return replace(rows, values=values)


@dataclass(frozen=True)
class Dataset:
    """Everything that the detector of one kind is fitted from."""

    fields: tuple[Field, ...]
    """Described from the training rows alone."""
    train: Rows
    """Every one of its classes has rows. Without a label column, all rows are normal."""
    test: Rows | None
    split: str
    """How the test rows were chosen, in plain words."""
    time_field: str | None = None
    source_field: str | None = None
    costs: Floats | None = None
    """For the training classes: true class by row, verdict by column."""
    config: dict[str, Any] = field(default_factory=dict)
    """The settings that say what the columns and labels mean, as plain data for the manifest."""
    findings: tuple[str, ...] = ()
    """What the audit noticed, one sentence each."""
    name: str = ""
    """The kind's, in a site."""
    members: tuple[str, ...] | None = None
    """In an update, the sources that the detector is for. It may learn from others' rows too."""
    plan: Plan | None = None
    """The site's, if the rows come from logs."""
    timezone: str | None = None
    """The site's IANA zone, if there is a clock. In it, the rows' times show the site's wall clock."""
