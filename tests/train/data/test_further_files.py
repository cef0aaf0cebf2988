import numpy as np
import pytest

from cps_edge.detect.encode import UNSEEN
from cps_edge.errors import UserError
from cps_edge.input.recording import recording_line
from cps_edge.model.manifest import FORMAT, ContextPlan, Field, Manifest
from cps_train.data.config import Config
from cps_train.data.load import load_rows, rows_to_learn, sort_by_kind
from cps_train.data.rows import UNLABELLED


def load_more(paths, kind, config):
    ((_, history),) = sort_by_kind(paths, Manifest(FORMAT, (kind,)), config, kind.classes[0].name)
    return rows_to_learn(history, kind, config)


@pytest.fixture
def manifest(manifest_of, clean):
    return manifest_of(clean)


def test_names_match_whatever_their_case_or_spacing(table, save, manifest, clean):
    shouted = table.assign(state=table.state.str.upper(), extra=1).rename(
        columns=lambda name: name.upper() + "_"
    )
    rows, trained = load_rows([save(shouted, "b.csv")], manifest, Config()), clean.train
    assert rows.classes == trained.classes
    for part in ("values", "labels", "times"):
        np.testing.assert_array_equal(getattr(rows, part), getattr(trained, part))


def test_new_classes_come_last_and_gaps_stay_in(table, save, manifest):
    table.loc[0, ["state", "mode", "level"]] = "a new one", "abort", np.nan
    rows = load_rows([save(table)], manifest, Config())
    assert [each.name for each in rows.classes] == ["normal", "replay", "a new one"]
    np.testing.assert_array_equal(rows.values[0, 1:3], [np.nan, UNSEEN])


def test_a_missing_column_is_named(table, save, manifest):
    with pytest.raises(UserError, match="lacks columns that the model needs: 'level'"):
        load_rows([save(table.drop(columns="level"))], manifest, Config())
    with pytest.raises(UserError, match="no column 'verdict' for the label"):
        load_rows([save(table)], manifest, Config(label="verdict"))


def test_a_file_without_labels_is_unlabelled_to_score_and_normal_to_learn(table, save, manifest):
    bare = save(table[:100].drop(columns="state"), "bare.csv")
    assert set(load_rows([bare], manifest, Config()).labels) == {UNLABELLED}
    assert set(load_more([bare], manifest, Config())[1].labels) == {0}
    _, rows = load_more([bare, save(table[100:], "b.csv")], manifest, Config())
    assert rows.labels.tolist() == [0] * 100 + list(table.state[100:] == "replay")


def test_a_label_under_another_name_is_not_learned_as_normal(table, save, manifest):
    with pytest.raises(UserError, match="'review' looks like a label"):
        load_more([save(table.rename(columns={"state": "review"}))], manifest, Config())


def test_learning_appends_words_and_takes_classes_from_intervals(table, save, manifest):
    intervals = save(
        "start,end,class\n2026-03-05,2026-03-05,spoof\n2026-03-06,2026-03-06,normal\n", "review.csv"
    )
    table.loc[0, "mode"] = "abort"
    fields, rows = load_more([save(table[:48])], manifest, Config(intervals=str(intervals)))
    assert fields[2].vocabulary == (*manifest.fields[2].vocabulary, "abort")
    assert rows.values[0, 2] == 3
    assert [rows.classes[label].name for label in rows.labels] == ["spoof"] * 24 + ["normal"] * 24


def test_a_model_of_one_stream_asks_how_to_group_a_recording_of_two(table, save, manifest_of, clean):
    manifest = manifest_of(clean, context=ContextPlan(Field("gap"), (), 10, 1))
    values = table.drop(columns="time").to_dict("records")
    path = save(
        b"".join(recording_line(row, 1e9 + n, f"rtu{n % 2}") for n, row in enumerate(values)), "a.jsonl"
    )
    with pytest.raises(UserError, match="--drop _source"):
        load_rows([path], manifest, Config())
    assert load_rows([path], manifest, Config(drop=("_source",))).sources is None
    assert load_rows([path], manifest, Config(source="_source")).source_names == ("rtu0", "rtu1")


def test_a_test_file_takes_the_place_of_the_holdout(table, load, save):
    table.loc[330:, "state"] = "late"
    dataset = load(table[:200], test=[save(table[200:].iloc[:, ::-1], "test.csv")], holdout=0.25)
    assert (len(dataset.train), len(dataset.test)) == (200, 136)
    assert [each.name for each in dataset.test.classes] == ["normal", "replay", "late"]


def test_a_later_file_is_read_in_the_models_own_units_and_codes(table, load, save, manifest_of):
    table["mode"] = table.pump.map({0: "1 Auto", 1: "2 Hand"})
    manifest = manifest_of(load(table.assign(level="997 W"), text=["mode"]))
    rows = load_rows([save(table.assign(level="1.5 kW"))], manifest, Config())
    assert rows.values[:, 1:3].tolist() == [[1500, pump] for pump in table.pump]
