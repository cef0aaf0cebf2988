import itertools
import time

import pytest

from cps_edge.config import load_config
from cps_export.deploy.package import build_package
from cps_export.deploy.settings import gather_settings
from cps_export.deploy.target import Target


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
