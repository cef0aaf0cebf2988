"""Converting fitted estimators, and proving later that the graph does what they did."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_edge.model.manifest import METADATA_KEY, Manifest, SelfTest
from cps_edge.model.session import DEVIATIONS, PROBABILITIES, Model, disagreeing_rows
from cps_export.convert import stages_of
from cps_export.graph import Graph
from cps_export.probes import probe_rows
from cps_export.stages import Chain

_SELF_TEST_ROWS = 16
_SELF_TEST_CELLS = 1200


@dataclass(frozen=True)
class Probes:
    rows: Floats
    outputs: dict[str, Floats]
    """What the estimators themselves gave for the rows, by the name of the graph's output."""


@dataclass(frozen=True)
class Frozen:
    """A model file's content, and the evidence to check it against."""

    content: bytes
    probes: dict[str, Probes]

    def verify(self) -> Model:
        model = Model(self.content)
        for kind, probes in self.probes.items():
            actual = model.run(probes.rows)
            for name, expected in probes.outputs.items():
                if wrong := disagreeing_rows(actual[name], expected).sum():
                    raise UserError(
                        f"the graph disagrees with the fitted pipeline on {wrong} of {len(expected)} {kind} "
                        f"({name} differ by up to {np.abs(actual[name] - expected).max():.3g}); "
                        "no model was written"
                    )
        model.self_test()
        return model

    def write(self, path: Path) -> Model:
        model = self.verify()
        with replacing(path) as draft:
            draft.write_bytes(self.content)
        return model


def freeze(classifier: Any, manifest: Manifest, rows: Floats, normal: Any = None) -> Frozen:
    """Convert a classifier and, if given, a transformer whose columns are the manifest's checks.

    `rows` are real feature rows, held-out ones for preference. The classifier's `predict_proba` must have
    a column for each of the manifest's classes, in their order.
    """
    methods = {PROBABILITIES: classifier.predict_proba}
    stages = {PROBABILITIES: stages_of(classifier)}
    if normal is not None:
        methods[DEVIATIONS] = normal.transform
        stages[DEVIATIONS] = stages_of(normal)
    graph = Graph(manifest.width)
    content = graph.finish({name: Chain(chain).emit(graph, graph.input) for name, chain in stages.items()})
    probes = {
        kind: Probes(
            matrix, {name: np.asarray(method(matrix), np.float64) for name, method in methods.items()}
        )
        for kind, matrix in probe_rows(rows, stages[PROBABILITIES], manifest).items()
    }
    return Frozen(with_manifest(content, replace(manifest, selftest=_self_test(probes))), probes)


def with_manifest(content: bytes, manifest: Manifest) -> bytes:
    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(manifest).decode()})
    return bytes(model.SerializeToString())


def _self_test(probes: dict[str, Probes]) -> SelfTest:
    """A few probes of every kind, spread over the predicted classes."""
    first = next(iter(probes.values()))
    cells = first.rows.shape[1] + sum(output.shape[1] for output in first.outputs.values())
    each = max(1, min(_SELF_TEST_ROWS, _SELF_TEST_CELLS // cells) // len(probes))
    chosen = []
    for kind in probes.values():
        _, firsts = np.unique(kind.outputs[PROBABILITIES].argmax(axis=1), return_index=True)
        order = dict.fromkeys([*firsts.tolist(), *range(min(each, len(kind.rows)))])
        chosen += [(kind, index) for index in list(order)[:each]]
    return SelfTest(
        rows=tuple(tuple(None if np.isnan(x) else x for x in kind.rows[i].tolist()) for kind, i in chosen),
        outputs={
            name: tuple(
                tuple(float(f"{x:.6g}") for x in kind.outputs[name][i].round(6)) for kind, i in chosen
            )
            for name in first.outputs
        },
    )
