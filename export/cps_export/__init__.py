"""From a fitted pipeline to a checked model file, and from that to a gateway package."""

import cps_edge  # noqa: F401  Turns telemetry off before any converter imports onnxruntime.
