import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from cps_edge.cli.main import main
from cps_edge.model.manifest import FORMAT, METADATA_KEY


def edit_manifest(graph, format=FORMAT, **changes):
    manifest = {"format": format, "kinds": [json.loads(graph.metadata_props[0].value)["kinds"][0] | changes]}
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(manifest)})


def scale_leaves(graph):
    (weights,) = (
        each.t for node in graph.graph.node for each in node.attribute if each.name == "leaf_weights"
    )
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * np.float64(0.5)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda graph: graph.ClearField("metadata_props"), "no cps-detect manifest"),
        (
            lambda graph: edit_manifest(graph, format=FORMAT + 1, fields=7),
            f"format {FORMAT + 1}, and this release reads up to {FORMAT}",
        ),
        (lambda graph: edit_manifest(graph, classes=[]), "manifest is damaged"),
        (lambda graph: edit_manifest(graph, selftest={}), "does not match its manifest"),
        (lambda graph: setattr(graph, "ir_version", 99), "too old for this model"),
        (scale_leaves, "fails its self-test"),
    ],
)
def test_a_spoilt_model_gives_one_clear_message(model, tmp_path, capsys, spoil, message):
    graph = onnx.load(model)
    spoil(graph)
    onnx.save(graph, tmp_path / "model.onnx")
    capsys.readouterr()
    assert main(["check", "--model", str(tmp_path / "model.onnx")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_runtime_that_is_too_old_is_named_and_the_model_is_not_blamed(model, capsys, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.20.1")
    assert main(["check", "--model", str(model)]) == 1
    assert "onnxruntime 1.20.1 is too old; install 1.21 or newer" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0, 0.3, 0.999])
def test_a_file_cut_short_gives_one_clear_message(model, tmp_path, capfd, share):
    content = model.read_bytes()
    (tmp_path / "model.onnx").write_bytes(content[: int(share * len(content))])
    capfd.readouterr()
    assert main(["check", "--model", str(tmp_path / "model.onnx")]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "cut short, damaged or not an ONNX file" in line


@pytest.mark.parametrize("module", ["cps_edge.model.session", "cps_export.freeze", "cps_train.runs.fit"])
def test_telemetry_is_off_before_onnxruntime_loads(module):
    """The hook stops the import before it happens, so that nothing can be sent even if this fails."""
    code = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'onnxruntime'"
        " and os._exit(7 if os.environ.get('ORT_DISABLE_TELEMETRY') == '1' else 1))\n"
        f"import {module}"
    )
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 7
