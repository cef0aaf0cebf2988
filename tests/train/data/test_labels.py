import numpy as np
import pytest

from cps_edge.errors import UserError
from cps_edge.model.manifest import Class
from cps_train.data.classes import technique_of
from cps_train.data.rows import UNLABELLED


@pytest.fixture
def labelled(table):
    return lambda *labels: table.assign(state=np.resize(np.array(labels, dtype=object), len(table)))


def counts(rows):
    return {each.name: int((rows.labels == label).sum()) for label, each in enumerate(rows.classes)}


def test_labels_that_differ_in_case_or_spacing_are_one_class(labelled, load):
    dataset = load(labelled("Normal", "Normal", " NORMAL", "Attack", "A ttack", "Attack"))
    assert counts(dataset.train) == {"Normal": 168, "Attack": 168}


@pytest.mark.parametrize(("label", "name"), [("Benign", "Benign"), ("0.0", "0"), ("FALSE", "FALSE")])
def test_the_normal_class_is_found_by_its_name(label, name, labelled, load):
    assert load(labelled("1", label)).train.classes[0] == Class(name, "normal")


def test_without_a_normal_class_the_error_lists_the_classes(labelled, load):
    table = labelled("ok", "idle", "leak", "spoof")
    with pytest.raises(UserError, match=r"--normal.*'idle', 'leak', 'ok', 'spoof'"):
        load(table)
    classes = load(table, normal=["OK", "idle"], fault=["Leak"]).train.classes
    assert classes == (Class("idle", "normal"), Class("leak", "fault"), Class("spoof", "attack"))


@pytest.mark.parametrize("settings", [{"normal": ["normal", "idel"]}, {"fault": ["laek"]}])
def test_a_misspelt_class_is_an_error(settings, labelled, load):
    with pytest.raises(UserError, match="is not among"):
        load(labelled("normal", "idle", "leak"), **settings)


def test_a_config_merges_describes_and_prices_classes(labelled, load):
    classes = [
        {"name": "jam", "values": ["smurf", 7], "family": "flooding", "location": "RTU 4"},
        {"name": "DoS", "technique": "T0000"},
    ]
    table = labelled("normal", "smurf.", "7.0", "dos")
    dataset = load(table, classes=classes, costs={"jam": {"Normal": 5}})
    assert dataset.train.classes[1:] == (
        Class("jam", "attack", "flooding", "RTU 4", "T0814"),
        Class("DoS", "attack", technique="T0000"),
    )
    assert dataset.costs.tolist() == [[0, 1, 1], [5, 0, 1], [1, 1, 0]]
    with pytest.raises(UserError, match="`costs` names 'jma'"):
        load(table, classes=classes, costs={"jma": {"normal": 5}})


def test_only_a_plain_name_gets_a_technique():
    assert technique_of("Command_Injection 2") == "T1692.001"
    assert [technique_of(name) for name in ("overdose", "reconnect", "replay", "recon then DoS")] == [
        None
    ] * 4


def test_a_class_called_unknown_is_refused_unless_it_means_not_labelled(labelled, load):
    table = labelled("normal", "Unknown")
    with pytest.raises(UserError, match="--unlabelled"):
        load(table)
    assert counts(load(table, unlabelled=["unknown"]).train) == {"normal": 168}


def test_unlabelled_rows_are_not_trained_on_but_stay_among_the_latest(labelled, load):
    dataset = load(labelled("0", "", "-999", "1"), holdout=0.25)
    assert counts(dataset.train) == {"0": 63, "1": 63}
    assert (dataset.test.labels == UNLABELLED).sum() == 42


def test_too_many_classes_are_refused(labelled, load):
    with pytest.raises(UserError, match="more than 100 classes"):
        load(labelled(*range(101)))


def test_names_with_markup_quotes_and_accents_stay_as_they_are(labelled, load):
    name = """<b>"d'été"/[x]</b>"""
    dataset = load(labelled("normal", name).rename(columns={"level": name}))
    assert dataset.train.classes[1].name == dataset.fields[0].name == name


def test_intervals_label_a_history_that_has_no_label_column(table, load, save):
    intervals = save(
        "start;end;class\n2026-03-06 01:00;2026-03-06 03:00;flooding\n2026-03-08;2026-03-08;\n", "attacks.csv"
    )
    dataset = load(table.drop(columns="state"), label=None, intervals=str(intervals))
    assert counts(dataset.train) == {"normal": 309, "flooding": 3, "attack": 24}
    assert "intervals" not in dataset.config


def test_intervals_complete_a_partly_labelled_history(table, load, save):
    intervals = save("start,end\n2026-03-05 00:00,2026-03-05 09:00\n", "attacks.csv")
    table["state"] = [1, 1, *[-999] * (len(table) - 2)]
    assert counts(load(table, intervals=str(intervals)).train) == {"normal": 326, "1": 10}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end\n2020-01-01,2020-01-02\n", "no interval"),
        ("start,end\n2026-03-06,\n", "no earlier"),
        ("when,hours\n2026-03-06,3\n", "needs one column `start`"),
    ],
)
def test_useless_intervals_are_refused(text, message, table, load, save):
    with pytest.raises(UserError, match=message):
        load(table, intervals=str(save(text, "attacks.csv")))
