"""The arm64 package on emulated processors, in Debian's own arm64 Python."""

import sys

import pytest

from cps_train.cli.main import main
from cps_train.recipes import RECIPES
from tests.export.deploy.systems import CPU_PARTS, ArmRoot, call, labels
from tests.plant import tank, train

pytestmark = pytest.mark.xdist_group("deploy")


@pytest.fixture(scope="module")
def package(package_index, context_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("package") / "arm64.deb"
    options = ["--arch", "arm64", "--broker", "plant-broker", "--id", "arm", "-o", str(path)]
    assert main(["package", str(context_model), *options]) == 0
    return path


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    root = ArmRoot(tmp_path_factory.mktemp("arm"))
    root.unpack(package)
    return root


def test_the_package_is_at_most_40_mb(package):
    assert package.stat().st_size <= 40_000_000


@pytest.fixture(scope="module", params=RECIPES)
def recipe_model(request, root, tmp_path_factory):
    if request.param == "auto":
        return root.path / "usr/share/cps-edge/model.onnx"
    folder = tmp_path_factory.mktemp(request.param)
    no_search = "rounds = 10\nleaves = 8" if request.param == "focal-lgbm" else "C = 10\nsigma = 1"
    (folder / "quick.toml").write_text(f"[recipe]\n{no_search}")
    return train(tank(1500), folder, "--recipe", request.param, "--config", str(folder / "quick.toml"))


@pytest.mark.parametrize("cpu", CPU_PARTS)
def test_arm_gives_the_desktops_labels(root, recipe_model, cpu, recording, broker, start_edge):
    expected = labels(recipe_model, recording)
    assert len(set(expected)) > 1
    config = root.path / "usr/share/cps-edge/settings/config.toml"
    options = ["--config", config, "--model", recipe_model, "--broker", broker.url]
    start_edge("run", *options, launcher=root.launcher(cpu)).online()  # which it is only after the self-test
    verdicts = broker.collect("cps/arm/verdicts/#")
    broker.publish("sensors/tank", recording.splitlines())
    assert [each["label"] for each in verdicts.wait(len(expected))] == expected


def test_the_packaged_byte_code_is_used(root):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("this Python leaves the byte-code to the gateway")
    *python, command = root.launcher("cortex-a53")
    log = call(*python, "-B", "-v", command, "predict", "--help").stderr
    loaded = [line for line in log.splitlines() if "code object from" in line and "lib/cps-edge" in line]
    assert len(loaded) > 100
    assert all(line.endswith(".pyc'") for line in loaded)
