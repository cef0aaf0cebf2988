import json

import numpy as np
import pandas as pd
import pytest

from cps_train.cli.main import main
from cps_train.studies.baselines import BASELINES, is_installed

CONFIG = """
label = "state"
fault = ["leak"]
classes = [{ name = "spoof", family = "injection" }, { name = "leak", location = "pipe 2" }]
[recipe]
"""


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat([0, 1, 2], [240, 40, 40]))
    table = pd.DataFrame(
        np.eye(3)[labels] + random.normal(5, 0.3, (320, 3)), columns=["flow", "level", "speed"]
    )
    table.assign(state=np.array(["normal", "spoof", "leak"])[labels]).to_csv("history.csv", index=False)


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, options="", status=0):
        (tmp_path / "plant.toml").write_text(CONFIG + options)
        assert main([*command.split(), "history.csv", "--config", "plant.toml", "--jobs", "1"]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.mark.parametrize("name", BASELINES)
def test_each_baseline_is_scored_on_the_held_out_rows(run, name):
    if not is_installed(name):
        pytest.skip(f"{name} is not installed")
    [entry] = json.loads(run(f"compare --json --only {name}"))
    assert entry["figures"]["rows"] == 80
    assert entry["figures"]["accuracy"] > 0.85
    # Far from the data all neighbours tie, and the graph breaks ties in another way.
    assert entry["size"] or name == "knn", entry["notes"]


def test_compare_prints_a_recipe_beside_a_baseline(run):
    lines = run("compare --only focal-lgbm --only pca-nb --baseline-rows 100", "rounds = 10").splitlines()
    assert (
        " ".join(lines[2].split()) == "model accuracy precision recall F1 false alarms missed fit s kB us/row"
    )
    assert [line.split()[0] for line in lines[3:5] if "-" not in line.split()] == ["focal-lgbm", "pca-nb"]
    assert "pca-nb: Fitted on 100 of 240 rows; see --baseline-rows." in lines


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("compare --holdout 0", "", "scores on test rows"),
        ("reproduce pso-svm --holdout 0", "", "scores on test rows"),
        ("compare", "rounds = 1", "suits one recipe"),
        ("compare --only bdt-svm", "rounds = 1", "unknown field `rounds`"),
    ],
)
def test_mistakes_get_one_message(run, command, options, message):
    assert message in run(command, options, status=1)


def lines_of(output):
    result = json.loads(output)
    assert not result["same_data"]
    return {(line["subject"], line["figure"]): line for table in result["tables"] for line in table["lines"]}


def test_reproduce_says_when_the_data_is_not_the_papers(run):
    output = run("reproduce pso-svm", "C = 1\nsigma = 2")
    assert output.startswith("This is NOT the paper's data.")
    # After SMOTE there are 480 rows, and three in ten of those are tested.
    assert "336 to 144" in output
    *words, published, paper, clean = next(line for line in output.splitlines() if "PSO-SVM" in line).split()
    assert (words, published) == (["PSO-SVM", "accuracy"], "97.22%")
    assert min(float(paper[:-1]), float(clean[:-1])) > 90


def test_the_ablation_has_four_steps_families_and_locations(run):
    lines = lines_of(run("reproduce focal-lgbm --json", "rounds = 10"))
    steps = [lines[step, "accuracy"] for step in ("LightGBM", "+ CIKS", "+ mRMR", "+ focal loss")]
    assert [step["published"] for step in steps] == [78.22, 88.79, 91.46, 92.89]
    assert all(min(step["paper_protocol"], step["clean"]) > 85 for step in steps)
    assert lines["injection", "F1"]["clean"] == lines["all attacks", "F1"]["clean"]
    assert lines["leak: fault at pipe 2", "F1"]["clean"] == lines["all faults", "F1"]["clean"]


def test_the_tree_is_set_against_a_two_class_svm(run):
    lines = lines_of(run("reproduce bdt-svm --json", "C = 1\nsigma = 0.5"))
    for model in ("Two classes", "BDT-SVM"):
        assert min(lines[model, "accuracy"]["paper_protocol"], lines[model, "accuracy"]["clean"]) > 80
