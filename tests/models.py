"""Small models that are written and not trained, so that a test knows exactly what they flag."""

import json
from functools import cache

import msgspec
import numpy as np
import onnx

from cps_edge.model.manifest import FORMAT, METADATA_KEY
from cps_edge.model.session import Model
from cps_export.graph import Graph

LIMIT = 1e6
"""A value of this size or more fails its check."""
NAMED = 777
"""A record whose first field has this value is of the class `MPCI`, if the model has that."""


def model_of(required, optional="", **parts):
    return Model(content_of(required, optional, json.dumps(parts)))


@cache
def content_of(required, optional="", parts="{}"):
    """In format 1, whose meaning never changes."""
    parts = json.loads(parts)
    usual = {"low": 2, "high": 8, "typical": 5, "spread": 1}
    fields = [{"name": name, **usual} for name in required.split()]
    fields += [{"name": name, "required": False, **usual} for name in optional.split()]
    classes = [{"name": "normal", "kind": "normal"}]
    if parts.pop("labelled", False):
        classes.append({"name": "MPCI", "kind": "attack", "technique": "T0836"})
    width = len(fields)
    if parts.pop("context", False):
        parts["context"] = {"gap": {"name": "gap", "low": 1}, "features": [], "max_gap": 60, "warmup": 1}
        width += 1

    graph = Graph(width)
    values = graph.columns(graph.input, range(len(fields)))
    named = graph.widen(graph.add("Equal", graph.columns(values, [0]), np.float64(NAMED)))
    # The class is likely, and not so certain that one record opens an incident.
    scores = graph.add("Add", graph.add("Mul", named, [0.0, 4.0][: len(classes)]), [2.0, 0.0][: len(classes)])
    sizes = graph.add("Div", graph.add("Abs", values), LIMIT * 0.999)
    outputs = {
        "probabilities": graph.add("Softmax", scores, axis=1),
        "deviations": graph.add("Where", graph.add("IsNaN", values), 0.0, sizes),
    }
    normal = np.exp([2.0, 0.0][: len(classes)])
    manifest = parts | {
        "format": 1,
        "fields": fields,
        "classes": classes,
        "checks": [{"kind": "range", "fields": [index]} for index in range(len(fields))],
        "provenance": {"recipe": "auto", "version": "0"},
        "selftest": {
            "rows": [[0] * width],
            "outputs": {
                "probabilities": [(normal / normal.sum()).tolist()],
                "deviations": [[0] * len(fields)],
            },
        },
    }
    model = onnx.load_from_string(graph.finish(outputs))
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(manifest)})
    return model.SerializeToString()


def planned(content, plan):
    """The same model file in the current format, with a plan."""
    model = onnx.load_from_string(content)
    manifest = msgspec.to_builtins(Model(content).manifest) | {"format": FORMAT, "plan": plan}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(manifest)})
    return model.SerializeToString()
