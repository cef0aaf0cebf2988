"""A loaded model: one single-threaded inference session and its manifest."""

import hashlib
from pathlib import Path

import numpy as np
import onnxruntime

from cps_edge.arrays import Floats, Mask
from cps_edge.errors import UserError
from cps_edge.model.manifest import METADATA_KEY, Manifest, parse_manifest

INPUT = "features"
PROBABILITIES = "probabilities"
DEVIATIONS = "deviations"
MAX_FILE_BYTES = 256_000_000
TOLERANCE = 1e-4

# A kernel expansion holds rows x vectors numbers at once, so long inputs run in slices.
_SLICE = 1024


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The default thread pool spins a whole core at a few hundred messages a second.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)


def disagreeing_rows(actual: Floats, expected: Floats) -> Mask:
    agreeing: Mask = np.all(np.isclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE), axis=1)
    return ~agreeing


class Model:
    def __init__(self, content: bytes) -> None:
        try:
            self._session = open_session(content)
            metadata = self._session.get_modelmeta().custom_metadata_map
        except Exception:  # onnxruntime's errors share no narrower base
            raise UserError("it is cut short, damaged or not an ONNX file; copy or export it again") from None
        if METADATA_KEY not in metadata:
            raise UserError("it has no cps-detect manifest; make one with `cps-train export --onnx`")
        self.manifest: Manifest = parse_manifest(metadata[METADATA_KEY])
        self.id = hashlib.sha256(content).hexdigest()[:8]
        self.size = len(content)
        self._widths = {PROBABILITIES: len(self.manifest.classes)}
        if self.manifest.checks:
            self._widths[DEVIATIONS] = len(self.manifest.checks)
        self._outputs = list(self._widths)

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Read a model file and prove that it computes on this machine what it computed in training."""
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise UserError(f"it is over the limit of {MAX_FILE_BYTES // 10**6} MB")
            model = cls(path.read_bytes())
            model.self_test()
        except OSError as error:
            raise UserError(f"cannot read the model {path}: {error.strerror}") from None
        except UserError as error:
            raise UserError(f"cannot use the model {path}: {error}") from None
        return model

    def run(self, features: Floats) -> dict[str, Floats]:
        """The graph's outputs by name, one row for each row of features."""
        if len(features) <= _SLICE:
            return dict(zip(self._outputs, self._session.run(self._outputs, {INPUT: features}), strict=True))
        parts = [self.run(features[start : start + _SLICE]) for start in range(0, len(features), _SLICE)]
        return {name: np.concatenate([part[name] for part in parts]) for name in self._outputs}

    def self_test(self) -> None:
        recorded = self.manifest.selftest
        try:
            actual = self.run(np.array(recorded.rows, dtype=np.float64))
            wrong = np.zeros(len(recorded.rows), dtype=bool)
            for name, width in self._widths.items():
                expected = np.array(recorded.outputs[name]).reshape(len(wrong), width)
                wrong |= disagreeing_rows(actual[name].reshape(expected.shape), expected)
        except Exception:
            raise UserError("its graph does not match its manifest; export the model again") from None
        if wrong.any():
            raise UserError(
                f"it fails its self-test on {wrong.sum()} of {len(wrong)} rows: either the file is damaged, "
                f"or onnxruntime {onnxruntime.__version__} computes it differently on this machine"
            )
