"""What one kind is to learn: its stored sample, and new history."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.detect.encode import UNSEEN
from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Decision
from cps_edge.model.session import Model
from cps_edge.routing import Router
from cps_export.fields import describe_fields
from cps_train.data.classes import cost_matrix
from cps_train.data.config import Config
from cps_train.data.history import History
from cps_train.data.knowledge import informed
from cps_train.data.load import rows_to_learn, stored_config
from cps_train.data.rows import FEWEST_ROWS, NORMAL, UNLABELLED, Dataset, Rows
from cps_train.data.split import row_groups, split_rows
from cps_train.evaluation.judging import Judged, judge_rows, whole_rows
from cps_train.runs.site import StoredKind


class NewRows:
    """Gathers what one kind is to learn, one set of files at a time."""

    def __init__(self, stored: StoredKind, config: Config) -> None:
        self._stored, self._config = stored, config
        # Classes may be added, and the old decision has a cost for each pair of them.
        self._kind = structs.replace(stored.kind, decision=Decision())
        self._model = Model(stored.frozen.content)
        self._meaning = stored_config(self._kind).overlaid(config)
        self._train, self._test = [stored.train], [stored.test]
        self._findings: list[str] = []

    def add_history(self, history: History, holdout: float, seed: int) -> None:
        known = len(self._kind.classes)
        rows = self._load(history)
        rows = rows.take(rows.labels != UNLABELLED)
        trained, tested = _among(rows, self._stored.train), _among(rows, self._stored.test)
        if rows.times is not None and (stored := trained | tested).any():
            self._findings.append(
                f"The run already had {stored.sum():,} of the new rows; they keep their labels."
            )
            rows, trained, tested = rows.take(~stored), trained[~stored], tested[~stored]
        held = (np.isin(np.arange(len(rows)), split_rows(rows, holdout, seed)[1]) | tested) & ~trained
        if rows.times is not None:
            # A new class must be learned before it can be tested.
            for label in range(known, len(rows.classes)):
                own = np.flatnonzero(rows.labels == label)
                held[: own[len(own) * 3 // 4] + 1] = False
        self._train.append(rows.take(~held))
        self._test.append(rows.take(held))

    @property
    def taught(self) -> set[str]:
        """The sources that have new rows."""
        return {name for rows in self._train[1:] for name in rows.by_source()}

    def dataset(self, name: str) -> Dataset:
        """A detector for the sources that were taught. If they can stand alone, it has only their rows."""
        kind, taught = self._kind, self.taught
        train, test = _joined(self._train, kind.classes), _joined(self._test, kind.classes)
        new, tested = len(train) - len(self._stored.train), len(test) - len(self._stored.test)
        if kind.baselines:
            own = train.of_sources(taught)
            if len(kind.classes) == 1 and min(map(len, own.by_source().values())) >= FEWEST_ROWS:
                train, test = own, test.of_sources(taught)
        old = len(train) - new
        dataset = Dataset(
            fields=describe_fields(kind.fields, train.values, train.labels == NORMAL),
            train=train,
            test=test or None,
            split=(
                f"It was trained on {old:,} rows kept from before and {new:,} new ones, and tested on "
                f"{len(test) - tested:,} and {tested:,} others."
            ),
            time_field=kind.time_field,
            source_field=kind.source_field,
            timezone=None if train.times is None else stored_config(kind).timezone,
            costs=cost_matrix(self._meaning, kind.classes),
            config=kind.provenance.config | ({"label": self._config.label} if self._config.label else {}),
            findings=tuple(self._findings),
            name=name,
            members=tuple(sorted(taught)) if kind.baselines else (),
        )
        known = [
            structs.replace(each, kind=None) for each in self._config.fields if each.kind in (None, kind.name)
        ]
        return informed(dataset, known)

    def as_known_before(self, rows: Rows) -> Rows:
        """The rows as the run's own model would encode them."""
        fields = self._stored.kind.fields
        limits: Floats = np.array(
            [np.inf if each.vocabulary is None else len(each.vocabulary) for each in fields]
        )
        return replace(rows, values=np.where(rows.values >= limits, UNSEEN, rows.values))

    def score_old_model(self, dataset: Dataset) -> Judged | None:
        return judge_rows(self._model, self.as_known_before(dataset.test)) if dataset.test else None

    def _load(self, history: History) -> Rows:
        fields, rows = rows_to_learn(history, self._kind, self._config)
        self._kind = kind = structs.replace(self._kind, fields=fields, classes=rows.classes)
        file = history.table.index[0][0]
        if self._stored.train.times is None:
            rows = replace(rows, times=None)
        elif rows.times is None:
            raise UserError(f"the run was trained with a clock, and {file} has none; name it with --time")
        if len(kind.baselines) > 1 and not rows.source_names:
            raise UserError(f"{file} does not say which device it is about; name the column with --source")
        if kind.baselines:
            known_as = Router(self._model.manifest).known_as
            names = tuple(known_as(each) or each for each in rows.source_names) or tuple(kind.baselines)
            rows = replace(rows, sources=rows.streams, source_names=names)
        accepted = whole_rows(fields, rows)
        if not accepted.all():
            self._findings.append(f"{(~accepted).sum():,} new rows lack a required value and were left out.")
        return rows.take(accepted)


def _among(rows: Rows, stored: Rows) -> Mask:
    """The rows that have the values, time and source of a stored one."""
    codes = {name: code for code, name in enumerate({*rows.source_names, *stored.source_names})}
    matrices = [
        each.values if each.times is None else np.c_[each.values, each.times] for each in (rows, stored)
    ]
    if rows.source_names and stored.source_names:
        sources = (
            np.array([codes[name] for name in each.source_names])[each.streams] for each in (rows, stored)
        )
        matrices = [np.c_[pair] for pair in zip(matrices, sources, strict=True)]
    groups = row_groups(np.concatenate(matrices))
    return np.isin(groups[: len(rows)], groups[len(rows) :])


def _joined(parts: Sequence[Rows], classes: tuple[Class, ...]) -> Rows:
    """Each part keeps streams of its own, so that no context passes from one to another."""
    offsets = np.cumsum([0, *(part.streams.max(initial=-1) + 1 for part in parts)])
    rows = Rows(
        values=np.concatenate([part.values for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        classes=classes,
        vouched=np.concatenate([np.zeros(len(p), bool) if p.vouched is None else p.vouched for p in parts]),
    )
    sources: Indices = np.concatenate(
        [part.streams + offset for part, offset in zip(parts, offsets, strict=False)]
    )
    names = [
        part.source_names[stream] if part.source_names else ""
        for part in parts
        for stream in range(part.streams.max(initial=-1) + 1)
    ]
    rows = replace(rows, sources=sources, source_names=tuple(names) if any(names) else ())
    if parts[0].times is None:
        return rows
    times = np.concatenate([part.times for part in parts if part.times is not None])
    return replace(rows, times=times).take(np.argsort(times, kind="stable"))
