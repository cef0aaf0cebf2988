"""The demo's simulated site, and a model of it."""

from copy import deepcopy
from functools import cache

import pytest

from cps_train.cli.main import main
from cps_train.demo.files import lines
from cps_train.demo.site import Site
from tests.plant import START

HOUR, DAY = 3_600, 86_400
LIVE = START + 4 * DAY


def site_after_history():
    """The site at the moment when its recording ended, and that recording."""
    site, history = _site_and_history()
    return deepcopy(site), history


@cache
def _site_and_history():
    site = Site(START, 0)
    return site, tuple(site.run(LIVE))


def later(hours, *events):
    return list(site_after_history()[0].run(LIVE + hours * HOUR, events))


def write(path, samples):
    path.write_bytes(b"".join(lines(list(samples))))
    return path


def fit_and_export(folder, *arguments):
    assert main(["fit", *map(str, arguments), "--jobs", "1", "-o", str(folder / "run")]) == 0
    assert main(["export", str(folder / "run"), "--onnx", "-o", str(folder / "model.onnx")]) == 0
    return folder / "model.onnx"


@pytest.fixture(scope="session")
def site_model(shared_folder):
    """Its run is beside it, in `run`."""

    def fit(folder):
        fit_and_export(folder, write(folder / "site.jsonl", site_after_history()[1]))

    return shared_folder("site", fit) / "model.onnx"
