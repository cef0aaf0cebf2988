"""The desktop: a plant's history in, one model file out."""

import os

import cps_edge  # noqa: F401  Turns telemetry off before any converter imports onnxruntime.

# LightGBM's threads spin while they wait, which slows a fit manyfold on a machine with other work.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# So do OpenBLAS's, and our matrices are too small to gain from them. Parallel work goes through joblib.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
