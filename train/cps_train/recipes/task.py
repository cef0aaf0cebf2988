"""What a recipe is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from cps_edge.arrays import Floats
from cps_edge.model.manifest import AlertRule, Baseline, Check, ContextPlan, Decision, Field
from cps_train.data.knowledge import Knowledge
from cps_train.data.rows import Rows
from cps_train.evaluation.charts import Chart
from cps_train.evaluation.summary import Suspect


class Budget(Struct, frozen=True):
    max_size: int = 1_000_000
    """Bytes of the model file."""
    false_alarms: float = 0.01
    """The share of normal records that may be flagged."""
    false_alerts_per_day: float = 1.0
    size_given: bool = False

    @property
    def grows(self) -> bool:
        """The default limit on size allows for the number of sources and fields."""
        return not self.size_given and self.max_size == Budget().max_size


@dataclass(frozen=True)
class Task:
    rows: Rows
    """The training rows. A recipe makes every choice inside them."""
    fields: tuple[Field, ...]
    seed: int = 0
    budget: Budget = field(default_factory=Budget)
    costs: Floats | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The user's overrides for this recipe, from the config."""
    progress: Callable[[str], None] = lambda _: None
    """Takes a few words on what is being done now."""
    default: Baseline = field(default_factory=Baseline)
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    """The pace and ranges of the kind, and of each source that has enough history."""
    knowledge: Sequence[Knowledge] = ()
    timezone: str | None = None
    site_alerts_per_day: float = 1.0
    """The whole site's budget, of which `budget` has this kind's share."""


@dataclass(frozen=True)
class Fitted:
    classifier: Any
    """An exportable estimator, fitted on the feature matrix and the rows' integer labels."""
    notes: tuple[str, ...] = ()
    """What the recipe chose, one sentence each."""
    charts: tuple[Chart, ...] = ()
    normal: Any = None
    """Exportable. Its `transform(features, parameters)` has a column for each of `checks`."""
    default: Baseline | None = None
    baselines: Mapping[str, Baseline] | None = None
    """The task's, with the parameters for `normal`. A source that it cannot learn is left out."""
    checks: tuple[Check, ...] = ()
    context: ContextPlan | None = None
    decision: Decision = field(default_factory=Decision)
    alerts: AlertRule = field(default_factory=AlertRule)
    suspects: tuple[Suspect, ...] = ()
