"""The arm64 package on emulated processors, in the arm64 Pythons of Debian 12 and 13."""

import functools
import sysconfig

import pytest

from cps_export.deploy.target import PYTHONS
from cps_train.cli.main import main
from cps_train.recipes import RECIPES
from tests.export.deploy.systems import call, labels
from tests.plant import tank, train


@pytest.fixture(scope="module")
def package(package_index, context_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("package") / "arm64.deb"
    options = ["--arch", "arm64", "--broker", "plant-broker", "--id", "arm", "-o", str(path)]
    assert main(["package", str(context_model), *options]) == 0
    return path


@pytest.fixture(scope="module")
def gateways(package, arm_roots):
    """`gateways(13)` gives that release's root, with the package unpacked."""

    @functools.cache
    def gateway(debian):
        arm_roots(debian).unpack(package)
        return arm_roots(debian)

    return gateway


def test_the_package_is_under_50_mb(package):
    assert package.stat().st_size < 50_000_000


@pytest.fixture(scope="module", params=RECIPES)
def recipe_model(request, gateways, tmp_path_factory):
    if request.param == "auto":
        return gateways(12).path / "usr/share/cps-edge/model.onnx"
    folder = tmp_path_factory.mktemp(request.param)
    no_search = "rounds = 10\nleaves = 8" if request.param == "focal-lgbm" else "C = 10\nsigma = 1"
    (folder / "quick.toml").write_text(f"[recipe]\n{no_search}")
    return train(tank(1500), folder, "--recipe", request.param, "--config", str(folder / "quick.toml"))


# Both releases get the same versions of every library, so one processor each is enough.
@pytest.mark.parametrize(("debian", "cpu"), [(12, "cortex-a72"), (13, "cortex-a53")])
def test_arm_gives_the_desktops_labels(gateways, recipe_model, debian, cpu, recording, broker, start_edge):
    root = gateways(debian)
    expected = labels(recipe_model, recording)
    assert len(set(expected)) > 1
    config = root.path / "usr/share/cps-edge/settings/config.toml"
    options = ["--config", config, "--model", recipe_model, "--broker", broker.url]
    start_edge("run", *options, launcher=root.launcher(cpu)).online()  # which it is only after the self-test
    verdicts = broker.collect("cps/arm/verdicts/#")
    broker.publish("sensors/tank", recording.splitlines())
    assert [each["label"] for each in verdicts.wait(len(expected))] == expected


def test_the_packaged_byte_code_is_used(gateways):
    debian = {python: release for release, python in PYTHONS.items()}.get(sysconfig.get_python_version())
    if not debian:
        pytest.skip("this Python leaves the byte-code to the gateway")
    *python, command = gateways(debian).launcher("cortex-a53")
    log = call(*python, "-B", "-v", command, "predict", "--help").stderr
    loaded = [line for line in log.splitlines() if "code object from" in line and "lib/cps-edge" in line]
    assert len(loaded) > 100
    assert all(line.endswith(".pyc'") for line in loaded)
