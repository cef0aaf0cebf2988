import itertools
import subprocess
import sys
import time

import pytest

from cps_edge.config import load_config
from cps_export.deploy.package import build_package
from cps_export.deploy.settings import gather_settings
from cps_export.deploy.target import Target
from cps_train.cli.main import main


@pytest.fixture
def small_package(tmp_path):
    """`small_package(broker=...)` gives a package with a token runtime, each a minute newer than the last."""
    clock = itertools.count(int(time.time()) - 3600, 60)

    def build(*, model=b"model", arch="amd64", debian=12, **config):
        settings = gather_settings(load_config(None, {"broker": "first", **config}), keep_id="id" in config)
        runtime = {"cps_edge/__init__.py": b""}
        package = build_package(model, settings, runtime, Target(arch, debian), next(clock))
        package.save(tmp_path / package.file_name)
        return tmp_path / package.file_name

    return build


@pytest.fixture
def login(tmp_path):
    """`login("secret")` gives the config keys for logging in with that password."""

    def keys(password):
        (tmp_path / "password.txt").write_text(password)
        return {
            "username": "gw",
            "password_file": str(tmp_path / "password.txt"),
            "allow_clear_password": True,
        }

    return keys


@pytest.fixture(scope="session")
def package_index(tmp_path_factory):
    probe = ["download", "--no-deps", "--retries=0", "--dest", tmp_path_factory.mktemp("probe"), "paho-mqtt"]
    if subprocess.run([sys.executable, "-m", "pip", *probe], capture_output=True).returncode:
        pytest.skip("pip cannot reach a package index")


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    """A folder with a day of the demo's simulated history, and a later recording with attacks."""
    folder = tmp_path_factory.mktemp("pipeline")
    assert main(["demo", "--files-only", "-o", str(folder)]) == 0
    history = folder / "history.csv"
    history.write_text("".join(history.read_text().splitlines(keepends=True)[:8000]))
    return folder


@pytest.fixture(scope="session")
def recipe_model(pipeline):
    """`recipe_model(name)` gives the file of a model of the pipeline, trained once and with no search."""
    quick = {"auto": "", "focal-lgbm": "rounds = 10\nleaves = 8\nfeatures = 6\nmax_rows = 1000"}

    def model(recipe):
        config, run, file = (pipeline / f"{recipe}{suffix}" for suffix in (".toml", "", ".onnx"))
        if not file.exists():
            config.write_text("[recipe]\n" + quick.get(recipe, "C = 10\nsigma = 1\nmax_rows = 1000"))
            fit = [
                "fit",
                pipeline / "history.csv",
                "--label",
                "state",
                "--recipe",
                recipe,
                "--config",
                config,
            ]
            assert main([*map(str, fit), "--jobs", "1", "-o", str(run)]) == 0
            assert main(["export", str(run), "--onnx", "-o", str(file)]) == 0
        return file

    return model
