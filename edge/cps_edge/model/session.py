"""A loaded model: one single-threaded inference session and its manifest."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from cps_edge.arrays import Floats, Mask
from cps_edge.errors import UserError
from cps_edge.model.baselines import Baselines
from cps_edge.model.manifest import METADATA_KEY, Baseline, Manifest
from cps_edge.model.metadata import split_metadata
from cps_edge.model.parsing import parse_manifest, parse_outline, reading_manifest

INPUT = "features"
BASELINE = "baseline"
KIND = "kind"
PROBABILITIES = "probabilities"
DEVIATIONS = "deviations"
MAX_FILE_BYTES = 256_000_000
TOLERANCE = 1e-4
OLDEST_RUNTIME = (1, 21)
"""The first onnxruntime with the operator TreeEnsemble."""

# A kernel expansion holds rows x vectors numbers at once, so long inputs run in slices.
_SLICE = 1024
_NO_BASELINES = np.empty((0, 0))
_sessions_opened = itertools.count()


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The default thread pool spins a whole core at a few hundred messages a second.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # On small tensors the arena is slower than malloc, and it keeps all that the largest batch took.
    options.enable_cpu_mem_arena = False
    # With its first session, Debian's build prints over 1,000 harmless lines about schemas. They would use
    # up the service's share of the journal.
    with nullcontext() if next(_sessions_opened) else _stderr_discarded():
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    with Path(os.devnull).open("wb") as nowhere:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def disagreeing_rows(actual: Floats, expected: Floats) -> Mask:
    agreeing: Mask = np.all(np.isclose(actual, expected, TOLERANCE, TOLERANCE, equal_nan=True), axis=1)
    return ~agreeing


def model_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


class Model:
    def __init__(self, content: bytes, *, serving: bool = False) -> None:
        """When `serving`, the manifest's baselines are outlines, and `baselines` has the rest."""
        runtime = onnxruntime.__version__
        if tuple(map(int, runtime.split(".")[:2])) < OLDEST_RUNTIME:
            oldest = ".".join(map(str, OLDEST_RUNTIME))
            raise UserError(f"this machine's onnxruntime {runtime} is too old; install {oldest} or newer")
        metadata: dict[str, memoryview] = {}
        try:
            graph, metadata = split_metadata(content)
            self._session = open_session(graph)
        except Exception:  # onnxruntime's errors share no narrower base
            if METADATA_KEY in metadata:
                raise UserError(
                    f"onnxruntime {runtime} cannot load its graph: either that release is too old for "
                    "this model, or the file has been altered"
                ) from None
            raise UserError("it is cut short, damaged or not an ONNX file; copy or export it again") from None
        if METADATA_KEY not in metadata:
            raise UserError("it has no cps-detect manifest; make one with `cps-train export --onnx`")
        self._baselines: dict[int, Baselines] = {}
        self.manifest = (self._read_outline if serving else parse_manifest)(metadata[METADATA_KEY])
        self.graph_size = len(graph)
        self.id = model_id(content)
        self.size = len(content)
        self._defaults = [np.array([kind.default.parameters]) for kind in self.manifest.kinds]
        self._outputs = [
            [PROBABILITIES, DEVIATIONS] if kind.checks else [PROBABILITIES] for kind in self.manifest.kinds
        ]

    @classmethod
    def load(cls, path: Path, *, serving: bool = False) -> "Model":
        """Read a model file and prove that it computes on this machine what it computed in training."""
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise UserError(f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB")
            model = cls(path.read_bytes(), serving=serving)
            model.self_test()
        except OSError as error:
            raise UserError(f"cannot read the model {path}: {error.strerror}") from None
        except UserError as error:
            raise UserError(f"cannot use the model {path}: {error}") from None
        return model

    def baselines(self, kind: int) -> Baselines:
        if kind not in self._baselines:
            own = self.manifest.kinds[kind]
            named = own.baselines.items()
            self._baselines[kind] = Baselines(own.checks, own.watched, own.default, named, len(named))
        return self._baselines[kind]

    def _read_outline(self, text: memoryview) -> Manifest:
        manifest, undecoded = parse_outline(text)
        decode = msgspec.json.Decoder(Baseline).decode
        for index, (kind, own) in enumerate(zip(manifest.kinds, undecoded, strict=True)):
            with reading_manifest():
                decoded = ((name, decode(each)) for name, each in own.items())
                found = Baselines(kind.checks, kind.watched, kind.default, decoded, len(own))
            kind.baselines.update((name, found.outlines[row]) for name, row in found.rows.items())
            self._baselines[index] = found
        return manifest

    def run(self, features: Floats, kind: int = 0, baselines: Floats | None = None) -> dict[str, Floats]:
        """A kind's outputs by name, one row for each row of features.

        `baselines` has the parameters of each row's source. By default they are the kind's.
        """
        names = self._outputs[kind]
        if baselines is None and self._defaults[kind].size:
            baselines = self._defaults[kind].repeat(len(features), axis=0)
        if len(features) > _SLICE:
            slices = [slice(start, start + _SLICE) for start in range(0, len(features), _SLICE)]
            parts = [self.run(features[s], kind, None if baselines is None else baselines[s]) for s in slices]
            return {name: np.concatenate([part[name] for part in parts]) for name in names}
        inputs = self._choice(kind) | {INPUT: features}
        if baselines is not None:
            inputs[BASELINE] = baselines
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    def _choice(self, kind: int) -> dict[str, Any]:
        """The inputs that only a model of several kinds takes."""
        several = len(self._outputs) > 1
        return {KIND: np.array(kind, dtype=np.int64), BASELINE: _NO_BASELINES} if several else {}

    def self_test(self) -> None:
        try:
            wrong = np.concatenate([self._failures(index) for index in range(len(self.manifest.kinds))])
        except Exception:
            raise UserError("its graph does not match its manifest; export the model again") from None
        if wrong.any():
            raise UserError(
                f"it fails its self-test on {wrong.sum()} of {len(wrong)} rows: either the file is damaged, "
                f"or onnxruntime {onnxruntime.__version__} computes it differently on this machine"
            )

    def _failures(self, index: int) -> Mask:
        """Each row is run alone and then with the others.

        In that order, since onnxruntime plans its memory for the first batch only, and most are of one row.
        """
        kind = self.manifest.kinds[index]
        recorded = kind.selftest
        rows = np.array(recorded.rows, dtype=np.float64)
        parameters = np.array(recorded.parameters or kind.default.parameters)

        def outputs(of: Floats) -> dict[str, Floats]:
            return self.run(of, index, np.tile(parameters, (len(of), 1)) if len(parameters) else None)

        alone = [np.hstack([*outputs(row[None]).values()])[0] for row in rows]
        together = outputs(rows)
        expected = np.hstack([np.array(recorded.outputs[name], dtype=np.float64) for name in together])
        wrong_alone = disagreeing_rows(np.array(alone), expected)
        return wrong_alone | disagreeing_rows(np.hstack([*together.values()]), expected)
