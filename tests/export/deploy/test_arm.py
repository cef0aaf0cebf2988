"""The arm64 package on emulated processors, in Debian's own arm64 Python."""

import json
import sys

import pytest

from cps_train.cli.main import main
from cps_train.recipes import RECIPES
from tests.export.deploy.systems import CPU_PARTS, ArmRoot, call

pytestmark = pytest.mark.xdist_group("deploy")


@pytest.fixture(scope="module")
def package(package_index, recipe_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("package") / "arm64.deb"
    options = ["--arch", "arm64", "--broker", "plant-broker", "--id", "arm", "-o", str(path)]
    assert main(["package", str(recipe_model("auto")), *options]) == 0
    return path


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    root = ArmRoot(tmp_path_factory.mktemp("arm"))
    root.unpack(package)
    return root


def test_the_package_is_at_most_40_mb(package):
    assert package.stat().st_size <= 40_000_000


@pytest.mark.parametrize("cpu", CPU_PARTS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_arm_gives_the_desktops_labels(root, recipe, cpu, recipe_model, pipeline, broker, start_edge):
    recording = (pipeline / "attacks.jsonl").read_text()
    desktop = call(
        sys.executable, "-m", "cps_edge", "predict", "--model", recipe_model(recipe), input=recording
    )
    expected = [json.loads(line)["label"] for line in desktop.stdout.splitlines()]
    assert len(set(expected)) > 1

    model = root.path / "usr/share/cps-edge/model.onnx" if recipe == "auto" else recipe_model(recipe)
    config = root.path / "usr/share/cps-edge/settings/config.toml"
    options = ["--config", config, "--model", model, "--broker", broker.url]
    start_edge("run", *options, launcher=root.launcher(cpu)).online()  # which it is only after the self-test
    verdicts = broker.collect("cps/arm/verdicts/#")
    broker.publish("sensors/pipeline", recording.splitlines())
    assert [each["label"] for each in verdicts.wait(len(expected))] == expected


def test_the_packaged_byte_code_is_used(root):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("this Python leaves the byte-code to the gateway")
    *python, command = root.launcher("cortex-a53")
    log = call(*python, "-B", "-v", command, "predict", "--help").stderr
    loaded = [line for line in log.splitlines() if "code object from" in line and "lib/cps-edge" in line]
    assert len(loaded) > 100
    assert all(line.endswith(".pyc'") for line in loaded)
