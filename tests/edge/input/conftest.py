import json
from types import SimpleNamespace

import pytest

from cps_edge.cli.main import main as edge
from tests.edge.input.logged_site import HISTORY, traffic, write_log
from tests.site import fit_and_export


@pytest.fixture(scope="session")
def planned_model(shared_folder):
    """Fitted on a log with no config. Its log and its run are beside it."""

    def fit(folder):
        fit_and_export(folder, write_log(folder / "site.jsonl", traffic(0, HISTORY)))

    return shared_folder("logged", fit) / "model.onnx"


@pytest.fixture
def predict_log(planned_model, tmp_path):
    """The answers and alerts that `predict` writes for a log, or for some messages."""

    def call(log, model=planned_model):
        log = log if hasattr(log, "exists") else write_log(tmp_path / "later.jsonl", log)
        paths = tmp_path / "verdicts.jsonl", tmp_path / "alerts.jsonl"
        words = ["predict", log, "--model", model, "-o", paths[0], "--alerts", paths[1]]
        assert edge(list(map(str, words))) == 0
        answers, alerts = ([json.loads(line) for line in path.read_bytes().splitlines()] for path in paths)
        opened = [(each["source"], each["label"]) for each in alerts if each["state"] == "open"]
        return SimpleNamespace(answers=answers, alerts=alerts, opened=opened)

    return call
