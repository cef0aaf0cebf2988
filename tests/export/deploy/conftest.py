import itertools
import subprocess
import sys
import time

import pytest

from cps_edge.config import load_config
from cps_export.deploy.package import build_package
from cps_export.deploy.settings import gather_settings
from cps_export.deploy.target import Target
from tests.plant import START, tank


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
def recording():
    """JSON lines from a later day of the simulated tank, with two attacks."""
    return tank(400, seed=1, start=START + 86_400).drop(columns="state").to_json(orient="records", lines=True)
