"""A history once it is read: encoded rows, and what they mean."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.model.manifest import Class, Field

NORMAL = 0
UNLABELLED = -1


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

    def take(self, which: Indices | Mask | slice) -> "Rows":
        return replace(
            self,
            values=self.values[which],
            labels=self.labels[which],
            times=None if self.times is None else self.times[which],
            sources=None if self.sources is None else self.sources[which],
            vouched=None if self.vouched is None else self.vouched[which],
        )


@dataclass(frozen=True)
class Dataset:
    """Everything that `fit` starts from."""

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
