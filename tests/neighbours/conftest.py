import pytest

from cps_edge.model.session import Model
from tests.neighbours.waterworks import HISTORY, Waterworks, write_log
from tests.site import fit_and_export

RULE = """
[[fields]]
name = "stop_level"
max = 6.5

[[commands]]
to = "pump"
field = "cmd"
value = 1
never_while = { source = "tank", field = "level", above = { source = "tank", field = "stop_level" } }
"""


@pytest.fixture(scope="session")
def works(shared_folder):
    """A folder with the history, its run and the model."""

    def fit(folder):
        (folder / "plant.toml").write_text(RULE)
        log = write_log(folder / "site.jsonl", Waterworks().run(HISTORY))
        fit_and_export(folder, log, "--config", folder / "plant.toml")

    return shared_folder("waterworks", fit)


@pytest.fixture(scope="session")
def works_model(works):
    return Model.load(works / "model.onnx", serving=True)
