"""The gateway: MQTT messages in, verdicts and alerts out."""

import os

__version__ = "0.3.0"

# onnxruntime reads this once, on import, and its API switch comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
