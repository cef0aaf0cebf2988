"""What a fit has to say about itself. A run folder stores it, and the report shows it."""

from msgspec import Struct

from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.charts import Chart


class Suspect(Struct, frozen=True):
    """A stretch of history that is labelled normal but looks like an attack. Times are epoch seconds."""

    start: float
    end: float
    rows: int
    fields: tuple[str, ...]
    left_out: bool = False


class Summary(Struct, frozen=True, kw_only=True):
    scored_on: str
    """`test` or, when every row was trained on, `validation`."""
    split: str
    training_rows: dict[str, int]
    evaluation: Evaluation
    findings: tuple[str, ...] = ()
    """From the audit of the data."""
    notes: tuple[str, ...] = ()
    """From the recipe."""
    suspects: tuple[Suspect, ...] = ()
    charts: tuple[Chart, ...] = ()
    size: int
    fit_seconds: float
    row_microseconds: float
    """Inference alone, in batches, on the machine that trained it."""
