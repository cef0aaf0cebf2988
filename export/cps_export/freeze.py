"""Converting fitted estimators, and proving later that the graph does what they did."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.detect.precision import significant
from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_edge.input.plan import Plan
from cps_edge.model.commands import CommandTopic
from cps_edge.model.manifest import FORMAT, METADATA_KEY, Kind, Manifest, SelfTest
from cps_edge.model.metadata import split_metadata, with_metadata
from cps_edge.model.parsing import parse_manifest
from cps_edge.model.session import DEVIATIONS, PROBABILITIES, Model, disagreeing_rows
from cps_export.graph import Graph
from cps_export.probes import probe_rows
from cps_export.site_graph import join_graphs, split_graphs
from cps_export.stages import Chain

_SELF_TEST_ROWS = 16
_SELF_TEST_CELLS = 800


@dataclass(frozen=True)
class Probes:
    rows: Floats
    outputs: dict[str, Floats]
    """What the estimators themselves gave for the rows, by the name of the graph's output."""


@dataclass(frozen=True)
class Frozen:
    """A model file's content, and the evidence to check it against."""

    content: bytes
    probes: Sequence[dict[str, Probes]]
    """For each kind, by what was done to the rows."""

    def verify(self) -> Model:
        model = Model(self.content)
        for index, (kind, own) in enumerate(zip(model.manifest.kinds, self.probes, strict=True)):
            for change, probes in own.items():
                actual = model.run(probes.rows, index, _tiled(kind.selftest.parameters, probes.rows))
                for name, expected in probes.outputs.items():
                    if wrong := disagreeing_rows(actual[name], expected).sum():
                        raise UserError(
                            f"the graph disagrees with the fitted pipeline on {wrong} of {len(expected)} "
                            f"{change} ({name} differ by up to {np.abs(actual[name] - expected).max():.3g}); "
                            "no model was written"
                        )
        model.self_test()
        return model

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return parse_manifest(split_metadata(self.content)[1][METADATA_KEY]).kinds

    def described_as(self, *kinds: Kind) -> "Frozen":
        return Frozen(with_manifest(self.content, kinds), self.probes)

    def with_site(self, plan: Plan, commands: Sequence[CommandTopic]) -> "Frozen":
        """These are the whole site's, so they are added last and no part keeps them."""
        return Frozen(with_manifest(self.content, self.kinds, plan, commands), self.probes)

    def with_whole(self, manifest: Manifest) -> "Frozen":
        """The same graph, under a manifest that has the same kinds and checks."""
        return Frozen(_with_metadata(self.content, replace(manifest, format=FORMAT)), self.probes)

    def parts(self) -> list["Frozen"]:
        """A model for each of its kinds."""
        graphs = split_graphs(self.content, self.kinds) if len(self.kinds) > 1 else [self.content]
        parts = zip(graphs, self.kinds, self.probes, strict=True)
        return [Frozen(with_manifest(graph, [kind]), [probes]) for graph, kind, probes in parts]

    @classmethod
    def joining(cls, parts: Sequence["Frozen"]) -> "Frozen":
        """One model of all these kinds."""
        if len(parts) == 1:
            return parts[0]
        content = join_graphs([each.content for each in parts])
        return cls(
            with_manifest(content, [each.kinds[0] for each in parts]), [each.probes[0] for each in parts]
        )

    def write(self, path: Path) -> Model:
        model = self.verify()
        with replacing(path) as draft:
            draft.write_bytes(self.content)
        return model


def freeze(classifier: Any, kind: Kind, rows: Floats, normal: Any = None) -> Frozen:
    """Convert a classifier and, if given, a model of normal behaviour whose columns are the kind's checks.

    `rows` are real feature rows, held-out ones for preference. The classifier's `predict_proba` must have
    a column for each of the kind's classes, in their order. `normal.transform` takes rows and a baseline's
    parameters.
    """
    # Only here, since checking a stored model needs neither scikit-learn nor LightGBM, which load slowly.
    from cps_export.convert import stages_of

    parameters = next(iter(kind.baselines.values()), kind.default).parameters
    methods = {PROBABILITIES: classifier.predict_proba}
    stages = {PROBABILITIES: stages_of(classifier)}
    if normal is not None:
        methods[DEVIATIONS] = lambda matrix: normal.transform(matrix, parameters)
        stages[DEVIATIONS] = stages_of(normal)
    graph = Graph(kind.width)
    content = graph.finish({name: Chain(chain).emit(graph, graph.input) for name, chain in stages.items()})
    probes = {
        change: Probes(
            matrix, {name: np.asarray(method(matrix), np.float64) for name, method in methods.items()}
        )
        for change, matrix in probe_rows(rows, stages[PROBABILITIES], kind).items()
    }
    own = () if parameters == kind.default.parameters else parameters
    kind = replace(kind, selftest=replace(_self_test(probes), parameters=own))
    return Frozen(with_manifest(content, [kind]), [probes])


def with_manifest(
    content: bytes, kinds: Sequence[Kind], plan: Plan | None = None, commands: Sequence[CommandTopic] = ()
) -> bytes:
    return _with_metadata(content, Manifest(FORMAT, tuple(kinds), plan, tuple(commands)))


def _with_metadata(content: bytes, manifest: Manifest) -> bytes:
    return with_metadata(split_metadata(content)[0], METADATA_KEY, msgspec.json.encode(manifest))


def _tiled(parameters: Sequence[float], rows: Floats) -> Floats | None:
    return np.tile(parameters, (len(rows), 1)) if parameters else None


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
                tuple(None if np.isnan(x) else significant(x) for x in kind.outputs[name][i].round(6))
                for kind, i in chosen
            )
            for name in first.outputs
        },
    )
