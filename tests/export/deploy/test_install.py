"""Installing outside the checkout, as a user would, and doing the main job there."""

import json
import shutil
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.brokers import program
from tests.export.deploy.systems import DebianRoot, call, labels
from tests.plant import tank

CHECKOUT = Path(__file__).parents[3]
TRAINING = {
    "imbalanced-learn",
    "lightgbm",
    "matplotlib",
    "onnx",
    "pandas",
    "scikit-learn",
    "scipy",
    "skl2onnx",
}


def needed_by(requirement):
    """The names of its own distribution and of all that pip would install with it."""
    wanted = [Requirement(requirement)]
    for each in wanted:
        for need in map(Requirement, metadata.requires(each.name) or ()):
            applies = not need.marker or any(need.marker.evaluate({"extra": e}) for e in {"", *each.extras})
            need.marker = None
            if applies and need not in wanted:
                wanted.append(need)
    return {canonicalize_name(each.name) for each in wanted}


class Environment:
    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)

    def pip(self, *arguments):
        return call(sys.executable, "-m", "pip", "--python", self.folder / "venv/bin/python", *arguments)

    def borrow(self, requirement):
        """Copy in, with their byte-code, the libraries here that `requirement` needs, and no others."""
        target = Path(sysconfig.get_path("purelib", vars={"base": self.folder / "venv"}))
        for name in needed_by(requirement) - {"cps-detect"}:
            for file in metadata.files(name):
                if ".." not in file.parts and "tests" not in file.parts and file.locate().exists():
                    (target / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file.locate(), target / file)

    def install(self, requirement):
        self.pip("uninstall", "--yes", "cps-detect")
        self.pip("install", "--no-compile", requirement)

    def run(self, command, *arguments, **options):
        caching = {"PYTHONDONTWRITEBYTECODE": ""}  # pip was told to compile nothing
        return call(self.folder / "venv/bin" / command, *arguments, cwd=self.folder, env=caching, **options)


@pytest.fixture(scope="module")
def wheel(package_index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def desktop(package_index, tmp_path_factory):
    """It has only what the `train` extra asks for. Each test puts its own cps-detect in it."""
    desktop = Environment(tmp_path_factory.mktemp("desktop"))
    desktop.borrow("cps-detect[train]")
    return desktop


def test_the_wheel_holds_every_module_and_data_file(wheel):
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in CHECKOUT.glob("*/cps_*")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_the_base_install_scores_with_no_training_library(wheel, tmp_path, context_model, recording):
    gateway = Environment(tmp_path)
    gateway.install(wheel)
    installed = {each["name"].lower() for each in json.loads(gateway.pip("list", "--format=json").stdout)}
    assert "onnxruntime" in installed
    assert not installed & TRAINING
    assert labels(context_model, recording, [tmp_path / "venv/bin/cps-edge"]) == labels(
        context_model, recording
    )
    refusal = gateway.run("cps-train", "fit", "history.csv", check=False)
    assert (refusal.returncode, "[train]" in refusal.stderr) == (1, True)


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_an_install_does_the_main_job(source, desktop, wheel, recording, broker, start_edge):
    if source == "git" and not (CHECKOUT / ".git").exists():
        pytest.skip("the source is not a git repository")
    # An older pip takes a git URL only with a host.
    url = f"git+file://localhost{quote(str(CHECKOUT))}" if source == "git" else wheel.as_uri()
    desktop.install(f"cps-detect[train] @ {url}")
    found = desktop.run("python", "-c", "import cps_edge; print(cps_edge.__file__)").stdout
    assert Path(found).is_relative_to(desktop.folder)

    tank(1500).drop(columns="timestamp").to_csv(desktop.folder / "history.csv", index=False)
    model = desktop.folder / f"{source}.onnx"
    desktop.run("cps-train", "fit", "history.csv", "--label", "state", "--jobs", 1, "-o", source)
    desktop.run("cps-train", "export", source, "--onnx", "-o", model)
    launcher = [desktop.folder / "venv/bin/cps-edge"]
    start_edge("run", "--broker", broker.url, "--model", model, launcher=launcher).online()
    verdicts, records = broker.collect("cps/+/verdicts/#"), recording.splitlines()
    broker.publish("sensors/tank", records)
    assert {"normal", "tamper"} <= {each["label"] for each in verdicts.wait(len(records))}


def test_an_installed_wheel_builds_an_amd64_package_that_runs(
    desktop, wheel, context_model, recording, broker, tmp_path
):
    program("/usr/bin/python3.11")
    desktop.install(f"{wheel}[train]")
    package, root = tmp_path / "amd64.deb", DebianRoot(tmp_path / "root")
    options = ["--arch=amd64", "--debian=12", "--broker=plant", "-o", package]
    desktop.run("cps-train", "package", context_model, *options)
    assert package.stat().st_size <= 40_000_000

    root.dpkg("-i", package)
    assert root.dpkg("--verify", "cps-edge").stdout == ""
    model, command = root.path / "usr/share/cps-edge/model.onnx", root.path / "usr/bin/cps-edge"
    assert labels(model, recording, [command]) == labels(context_model, recording)
    bench = ["bench", "--config", root.config, "--model", model, "--broker", broker.url, "--seconds", 0.2]
    assert "round trip" in call(command, *bench).stdout
    root.dpkg("--purge", "cps-edge")
    assert not [name for name in root.files() if "cps-edge" in name]
