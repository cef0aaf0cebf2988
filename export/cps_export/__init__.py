"""From a fitted pipeline to a checked model file, and from that to a gateway package."""

from typing import TYPE_CHECKING, Any

import cps_edge  # noqa: F401  Turns telemetry off before any converter imports onnxruntime.

if TYPE_CHECKING:
    from cps_export.pipeline import export_pipeline

__all__ = ["export_pipeline"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that building a package does not wait for scikit-learn and LightGBM.
    if name == "export_pipeline":
        from cps_export.pipeline import export_pipeline

        return export_pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
