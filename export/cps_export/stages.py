"""The plain stages that estimators are made of."""

from dataclasses import dataclass

from cps_edge.arrays import Indices
from cps_export.graph import Graph
from cps_export.stage import Stage


@dataclass(frozen=True)
class Select(Stage):
    columns: Indices

    def emit(self, graph: Graph, x: str) -> str:
        return graph.columns(x, self.columns)

    def origin(self, column: int) -> int:
        return int(self.columns[column])


@dataclass(frozen=True)
class Softmax(Stage):
    temperature: float = 1.0

    def emit(self, graph: Graph, x: str) -> str:
        return graph.add("Softmax", graph.add("Div", x, self.temperature), axis=1)
