"""LightGBM's trees as one ONNX TreeEnsemble node.

The stock converter narrows thresholds to float32, which sends rows that lie on a threshold down the wrong
branch. This node keeps them in float64, so it is exact, and it takes under half the room.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import lightgbm
import numpy as np
from onnx import numpy_helper

from cps_edge.errors import UserError
from cps_export.graph import ML_DOMAIN, Graph
from cps_export.stage import Stage

BYTES_PER_LEAF = 36
"""An upper estimate, for planning a model's size."""

# LightGBM reads anything this close to zero as zero.
_ZERO = float(np.float32(1e-35))


class Trees(Stage):
    """A booster's raw scores, one column a class. A binary one gives 0 and its score, ready for softmax."""

    def __init__(self, booster: lightgbm.Booster, rounds: int | None = None) -> None:
        model = booster.dump_model(rounds)
        per_round = model["num_tree_per_iteration"]
        self._classes = max(per_round, 2)
        self._lists: defaultdict[str, list[int]] = defaultdict(list)
        self._splits: list[float] = []
        self._weights: list[float] = []
        # Later rounds often split just as an earlier one did. One tree then does for all of them.
        distinct: dict[tuple[int, Hashable], dict[str, Any]] = {}
        for index, tree in enumerate(model["tree_info"]):
            root = tree["tree_structure"]
            root = _stump(root) if "leaf_value" in root else root
            first = distinct.setdefault((index % per_round if per_round > 1 else 1, _shape(root)), root)
            if first is not root:
                _add_leaves(first, root)
        for (target, _), root in distinct.items():
            self._lists["tree_roots"].append(self._add(root, target))

    def _add(self, node: dict[str, Any], target: int) -> int:
        """Append a node and all below it. Returns its index among the leaves or among the splits."""
        lists = self._lists
        if "leaf_value" in node:
            self._weights.append(node["leaf_value"])
            lists["leaf_targetids"].append(target)
            return len(self._weights) - 1
        if node["decision_type"] != "<=" or node["missing_type"] == "Zero":
            raise UserError("LightGBM's categorical_feature and zero_as_missing cannot be exported")
        children = {"true": node["left_child"], "false": node["right_child"]}
        indices = {side: self._add(child, target) for side, child in children.items()}
        if indices["true"] == indices["false"]:
            # One is a leaf and one a split, but onnxruntime 1.21 would take both for that leaf.
            leaf = "true" if "leaf_value" in children["true"] else "false"
            indices[leaf] = self._add(children[leaf], target)
        for side, child in children.items():
            lists[f"nodes_{side}nodeids"].append(indices[side])
            lists[f"nodes_{side}leafs"].append(int("leaf_value" in child))
        threshold = node["threshold"]
        # Where training saw no missing value, LightGBM sends one the way of zero.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        lists["nodes_missing_value_tracks_true"].append(int(missing_left))
        lists["nodes_featureids"].append(node["split_feature"])
        self._splits.append(float(np.nextafter(-_ZERO, -1)) if threshold == -_ZERO else threshold)
        return len(self._splits) - 1

    def emit(self, graph: Graph, x: str) -> str:
        graph.require(ML_DOMAIN, 5)
        return graph.add(
            "TreeEnsemble",
            x,
            domain=ML_DOMAIN,
            n_targets=self._classes,
            nodes_modes=numpy_helper.from_array(np.zeros(len(self._splits), dtype=np.uint8)),
            nodes_splits=numpy_helper.from_array(np.array(self._splits, dtype=np.float64)),
            leaf_weights=numpy_helper.from_array(np.array(self._weights, dtype=np.float64)),
            **self._lists,
        )

    def thresholds(self) -> Iterable[tuple[int, float]]:
        return zip(self._lists["nodes_featureids"], self._splits, strict=True)


def _stump(leaf: dict[str, Any]) -> dict[str, Any]:
    """A tree of one leaf as a split that changes nothing, since every ONNX tree starts with one."""
    split = {"decision_type": "<=", "missing_type": "None", "split_feature": 0, "threshold": 0.0}
    return split | {"default_left": True, "left_child": leaf, "right_child": leaf.copy()}


def _shape(node: dict[str, Any]) -> Hashable:
    """All of a tree but the values of its leaves."""
    if "leaf_value" in node:
        return None
    split = (
        node[key] for key in ("split_feature", "decision_type", "threshold", "missing_type", "default_left")
    )
    return *split, _shape(node["left_child"]), _shape(node["right_child"])


def _add_leaves(total: dict[str, Any], other: dict[str, Any]) -> None:
    if "leaf_value" in total:
        total["leaf_value"] += other["leaf_value"]
    else:
        for side in ("left_child", "right_child"):
            _add_leaves(total[side], other[side])
