"""A reproduction: a paper's figures beside ours under its protocol and under the clean one."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from cps_train.evaluation.figures import Figures

OVERALL = {"accuracy": "accuracy", "precision": "macro_precision", "recall": "macro_recall", "F1": "macro_f1"}
"""The figures of the papers' main tables, and their names in `Figures`."""


class Line(Struct, frozen=True):
    subject: str
    figure: str
    published: float | None
    paper_protocol: float | None
    clean: float | None
    unit: Literal["%", "s"] = "%"


class Table(Struct, frozen=True):
    title: str
    lines: list[Line]


class Reproduction(Struct, frozen=True):
    same_data: bool
    """Whether the data has the size and classes of the paper's."""
    notes: list[str]
    tables: list[Table]


def percentage(share: float | None) -> float | None:
    return None if share is None else 100 * share


def overall_lines(subject: str, published: Sequence[float], paper: Figures, clean: Figures) -> list[Line]:
    return [
        Line(subject, figure, theirs, 100 * getattr(paper, name), 100 * getattr(clean, name))
        for (figure, name), theirs in zip(OVERALL.items(), published, strict=True)
    ]


def class_lines(
    subject: str,
    members: Sequence[int],
    published: Mapping[str, float | None],
    paper: Figures,
    clean: Figures,
) -> list[Line]:
    """For each figure named in `published`, its mean over those of the classes that have test rows."""

    def mean(figures: Figures, name: str) -> float | None:
        tested = [figures.classes[member] for member in members if figures.classes[member].rows]
        return 100 * fmean(getattr(each, name.lower()) or 0 for each in tested) if tested else None

    return [
        Line(subject, name, theirs, mean(paper, name), mean(clean, name))
        for name, theirs in published.items()
    ]


def data_note(same: bool, papers_data: str, rows: int, classes: int) -> str:
    if same:
        return f"The data has the size and classes of the paper's: {papers_data}."
    return (
        f"This is NOT the paper's data. The paper used {papers_data}; this has {rows:,} rows in {classes} "
        "classes. The published figures are for orientation only."
    )
