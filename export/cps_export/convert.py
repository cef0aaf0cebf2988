"""From a fitted scikit-learn or imbalanced-learn pipeline to stages."""

from typing import Any

from cps_edge.errors import UserError
from cps_export.stage import Stage


def stages_of(estimator: Any) -> list[Stage]:
    """The stages that compute a fitted estimator's `transform` or `predict_proba`."""
    if hasattr(estimator, "stages"):
        return list(estimator.stages())
    if hasattr(estimator, "steps"):
        return [stage for _, step in estimator.steps for stage in stages_of(step)]
    if estimator in (None, "passthrough") or hasattr(estimator, "fit_resample"):
        return []
    raise UserError(f"{type(estimator).__name__} cannot be exported")
