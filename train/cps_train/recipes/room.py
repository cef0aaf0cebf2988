"""How much of the size limit is left for a classifier."""

from collections.abc import Sequence

import msgspec

from cps_export.graph import Graph
from cps_export.stage import Stage
from cps_export.stages import Chain
from cps_train.recipes.task import Task

_SELF_TEST_CELLS = 1200
_BYTES_PER_CELL = 14
_PROVENANCE_BYTES = 4000


def spare_bytes(task: Task, stages: Sequence[Stage]) -> int:
    """The limit less these stages and a generous estimate of the manifest. It can be negative."""
    graph = Graph(len(task.fields))
    content = graph.finish({"output": Chain(stages).emit(graph, graph.input)})
    classes = task.rows.classes
    self_test = _BYTES_PER_CELL * min(_SELF_TEST_CELLS, 16 * (len(task.fields) + len(classes)))
    manifest = len(msgspec.json.encode([task.fields, classes])) + self_test + 3 * len(classes) ** 2
    return task.budget.max_size - len(content) - manifest - _PROVENANCE_BYTES
