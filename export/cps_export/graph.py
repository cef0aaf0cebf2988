"""A small builder for ONNX graphs that take a float64 matrix of features, and perhaps one of baselines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from cps_edge.model.session import BASELINE, INPUT

OPSET = 21
ML_DOMAIN = "ai.onnx.ml"
_IR_VERSION = 10
_MANY_COLUMNS = 32
"""onnxruntime gathers columns number by number but rows whole, so for this many it pays to transpose."""


class Graph:
    """Tensors are referred to by name. An input that is not a name becomes a constant."""

    def __init__(self, width: int) -> None:
        self.input = INPUT
        self._inputs = [matrix_named(INPUT, width)]
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._opsets = {"": OPSET}

    def constant(self, value: ArrayLike) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def require(self, domain: str, version: int) -> None:
        self._opsets[domain] = max(version, self._opsets.get(domain, 0))

    def columns(self, matrix: str, indices: ArrayLike) -> str:
        wanted = np.asarray(indices, dtype=np.int32)
        if wanted.size < _MANY_COLUMNS:
            return self.add("Gather", matrix, wanted, axis=1)
        rows = self.add("Gather", self.add("Transpose", matrix, perm=[1, 0]), wanted, axis=0)
        return self.add("Transpose", rows, perm=[wanted.ndim, *range(wanted.ndim)])

    def baseline(self) -> str:
        """The input that has the parameters of each row's source. The graph takes it from now on."""
        self._inputs[1:] = [matrix_named(BASELINE)]
        return BASELINE

    def parameters(self, indices: ArrayLike) -> str:
        return self.columns(self.baseline(), indices)

    def widen(self, tensor: str | ArrayLike) -> str:
        """Cast to float64. A float32 constant given here takes half the room in the file."""
        return self.add("Cast", tensor, to=TensorProto.DOUBLE)

    def narrow(self, tensor: str) -> str:
        return self.add("Cast", tensor, to=TensorProto.FLOAT)

    def graft(self, model: onnx.ModelProto, source: str) -> list[str]:
        """Append another converter's one-input model, fed from `source`. Returns its outputs."""
        guest = onnx.compose.add_prefix(model, f"g{len(self._nodes)}_").graph
        self._nodes.append(helper.make_node("Identity", [source], [guest.input[0].name]))
        self._nodes.extend(guest.node)
        self._constants.extend(guest.initializer)
        for opset in model.opset_import:
            self.require(opset.domain, opset.version)
        return [output.name for output in guest.output]

    def finish(self, outputs: Mapping[str, str]) -> bytes:
        """Serialise the graph with these tensors, by output name, as its float64 outputs."""
        casts = [
            helper.make_node("Cast", [tensor], [name], to=TensorProto.DOUBLE)
            for name, tensor in outputs.items()
        ]
        results = [matrix_named(name) for name in outputs]
        graph = helper.make_graph(self._nodes + casts, "cps-detect", self._inputs, results, self._constants)
        return serialised(graph, self._opsets)


def matrix_named(name: str, width: int | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, width])


def serialised(graph: onnx.GraphProto, opsets: Mapping[str, int]) -> bytes:
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = helper.make_model(
        graph, opset_imports=imports, ir_version=_IR_VERSION, producer_name="cps-detect"
    )
    return bytes(model.SerializeToString())
