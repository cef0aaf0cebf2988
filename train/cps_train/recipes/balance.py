"""What oversampling did to the classes."""

import numpy as np

from cps_train.data.rows import Rows
from cps_train.evaluation.charts import Bars


def balance_chart(method: str, before: Rows, after: Rows) -> Bars:
    series = {
        f"{when} {method}": np.bincount(rows.labels, minlength=len(rows.classes)).astype(float).tolist()
        for when, rows in (("before", before), ("after", after))
    }
    return Bars("Class balance", "training rows", [each.name for each in before.classes], series)
