"""Columns that hold the answer. A model that learned from one would look perfect and detect nothing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.model.manifest import Field
from cps_train.data.cells import Cells
from cps_train.data.config import Config
from cps_train.data.history import History
from cps_train.data.names import class_key, column_key, listing, words_in
from cps_train.data.rows import NORMAL, Rows

_GIVEAWAY = 0.999
_FEWEST_ROWS = 10
_MOST_ROWS = 40_000
_MOST_VALUES = 100
_LABEL_WORDS = {"label", "labels", "attack", "att", "anomaly", "anomalous", "malicious", "intrusion"}
_LABEL_ENDINGS = {"class", "result", "marker"}
_LABEL_NAMES = {"target", "y", "category", "outcome", "fault"}
_LABEL_VALUES = {"normal", "benign", "attack", "anomaly", "malicious"}


def label_objection(history: History, names: list[str]) -> str | None:
    """Why these columns should stop a history with no label from being taken as normal."""
    config = history.config
    settled = set(map(column_key, (*config.keep, *config.drop, config.source or "")))
    if config.label:
        return None
    found = [
        name for name in names if column_key(name) not in settled and _looks_like_label(history.table[name])
    ]
    if not found:
        return None
    return (
        f"{listing(found)} {'looks like a label' if len(found) == 1 else 'look like labels'}, "
        "and without --label every row is taken as normal. "
        "Give --label COLUMN, or --drop COLUMN, or --keep COLUMN if the plant really reports it."
    )


def leak_objection(fields: Sequence[Field], train: Rows, config: Config) -> str | None:
    kept = set(map(column_key, config.keep))
    found = [fields[at].name for at in _giveaways(train) if column_key(fields[at].name) not in kept]
    if not found:
        return None
    return (
        f"the label is given away by {listing(found)}: alone, {'it' if len(found) == 1 else 'each'} "
        "tells normal rows from attacks. Give --drop COLUMN if it was added along with the label, "
        "or --keep COLUMN if the plant really reports it."
    )


def _looks_like_label(cells: Cells) -> bool:
    distinct = pd.unique(cells)
    if len(distinct) > _MOST_VALUES:
        return False
    keys = {class_key(value) for value in distinct} - {""}
    if not keys or any("." in key and key.lstrip("-").replace(".", "").isdigit() for key in keys):
        return False
    words = words_in(str(cells.name))
    named = _LABEL_WORDS.intersection(words) or _LABEL_ENDINGS.intersection(words[-1:])
    return bool(named or " ".join(words) in _LABEL_NAMES or (len(keys) > 1 and keys & _LABEL_VALUES))


def _giveaways(rows: Rows) -> list[int]:
    """The fields that alone tell normal rows from the others, or attacks from the others."""
    attack = np.array([each.kind == "attack" for each in rows.classes])[rows.labels]
    abnormal = rows.labels != NORMAL
    questions = [abnormal] if np.array_equal(attack, abnormal) else [abnormal, attack]
    return sorted({position for answers in questions for position in _answering(rows.values, answers)})


def _answering(values: Floats, answers: Mask) -> list[int]:
    sides = [_thinned(np.flatnonzero(side)) for side in (~answers, answers)]
    if min(map(len, sides)) < _FEWEST_ROWS:
        return []
    # Earlier rows against later ones: among its neighbours, any steadily rising value would tell the label.
    learn, judge = (
        np.concatenate(halves) for halves in zip(*(np.array_split(s, 2) for s in sides), strict=True)
    )
    return [
        position
        for position, column in enumerate(values.T)
        if _accuracy(column[learn], answers[learn], column[judge], answers[judge]) >= _GIVEAWAY
    ]


def _thinned(positions: Indices) -> Indices:
    return positions[np.linspace(0, len(positions) - 1, min(len(positions), _MOST_ROWS), dtype=np.intp)]


def _accuracy(learned: Floats, answers: Mask, judged: Floats, truth: Mask) -> float:
    """The balanced accuracy of a look-up table. A new value goes by its nearest, or counts as abnormal."""
    learned, judged = (np.nan_to_num(each, nan=-1e300) for each in (learned, judged))
    known, codes = np.unique(learned, return_inverse=True)
    verdicts = np.bincount(codes, np.where(answers, 1 / answers.sum(), -1 / (~answers).sum())) > 0
    nearest = np.searchsorted((known[1:] + known[:-1]) / 2, judged)
    guesses = verdicts[nearest], verdicts[nearest] | (known[nearest] != judged)
    return max(float(guess[truth].mean() + (~guess[~truth]).mean()) / 2 for guess in guesses)
