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
def works(tmp_path_factory):
    """A folder with the history, its run and the model."""
    folder = tmp_path_factory.mktemp("waterworks")
    (folder / "plant.toml").write_text(RULE)
    log = write_log(folder / "site.jsonl", Waterworks().run(HISTORY))
    fit_and_export(folder, log, "--config", folder / "plant.toml")
    return folder


@pytest.fixture(scope="session")
def works_model(works):
    return Model.load(works / "model.onnx", serving=True)
