"""Fit your own scikit-learn pipeline on a simulated pump, and write it as model.onnx for `cps-edge`."""

import numpy as np
import pandas as pd
from imblearn.pipeline import make_pipeline
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cps_export import export_pipeline
from cps_train.estimators.ciks import Ciks
from cps_train.estimators.pairwise_svm import PairwiseSvm

# A leak lowers the pressure. A spoofed record says that the pump is stopped while the water flows.
random = np.random.default_rng(0)
state = random.choice(["normal", "leak", "spoofed"], 2000, p=[0.9, 0.05, 0.05])
running = (random.random(2000) < 0.7) | (state != "normal")
history = pd.DataFrame(
    {
        "pressure": random.normal(1 + 4 * running - 2 * (state == "leak"), 0.4),
        "flow": random.normal(20 * running, 1),
        "pump": np.where(running & (state != "spoofed"), "running", "stopped"),
    }
)
X, X_test, y, y_test = train_test_split(history, state, stratify=state, random_state=0)

pipeline = make_pipeline(
    make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["pump"]), remainder=StandardScaler()),
    Ciks(random_state=0),
    PairwiseSvm(C=10, max_vectors=64),
)
pipeline.fit(X, y)
print(f"held-out accuracy: {pipeline.score(X_test, y_test):.1%}")

model = export_pipeline(pipeline, X, y, "model.onnx", faults=["leak"])
print(f"wrote model.onnx, {model.size:,} bytes")
