import lzma

import numpy as np
import pandas as pd
import pytest

from cps_edge.errors import UserError
from cps_edge.model.manifest import Class
from cps_train.data.config import PRESETS, Config, read_preset
from cps_train.data.load import load_dataset


def counts(rows):
    return {each.name: int((rows.labels == label).sum()) for label, each in enumerate(rows.classes)}


def test_the_five_presets_hold_no_hyperparameters():
    assert PRESETS == ("batadal", "gas-2014", "gas-2015", "kdd99", "power")
    assert not any(read_preset(name).recipe for name in PRESETS)


@pytest.fixture
def power(save):
    """Simulated rows in the publishers' layout."""

    def power(*markers):
        random = np.random.default_rng(0)
        table = pd.DataFrame({"R1-PA1:VH": random.random(200), "R1-PA:Z": [np.inf, *random.random(199)]})
        rows = table.assign(marker=np.resize(markers, 200)).to_csv(index=False, header=False)
        head = (
            "@relation p\n@attribute R1-PA1:VH numeric\n@attribute R1-PA:Z numeric\n@attribute marker {1}\n"
        )
        path = save(f"{head}@data\n{rows}", "data1 Sampled Scenarios.csv.arff")
        return load_dataset([path], read_preset("power"), holdout=0).train.classes

    return power


def test_the_power_preset_reads_all_three_labellings(power):
    assert power("Natural", "Attack") == (Class("Natural", "normal"), Class("Attack", "attack"))
    assert [each.kind for each in power("Attack", "Natural", "NoEvents")] == ["normal", "fault", "attack"]
    scenarios = {each.name: each for each in power(*range(1, 31), *range(35, 42))}
    assert len(scenarios) == 35
    assert scenarios["5"] == Class("5", "fault", "short circuit", "line 2, 20-79%")
    assert scenarios["7"] == Class("7", "attack", "data injection", "line 1, 10-19%", "T1692.002")
    assert (scenarios["15"].technique, scenarios["40"].technique) == ("T1692.001", "T0836")


def test_the_real_power_rows_need_no_keep(real_data):
    dataset = load_dataset([real_data / "power/binary_fragment.csv.xz"], read_preset("power"), holdout=0)
    assert (len(dataset.fields), counts(dataset.train)) == (128, {"Natural": 173, "Attack": 354})


def test_gas_2014_keeps_its_time_as_a_field(real_data):
    dataset = load_dataset(
        [real_data / "gas-2014/gas_10_percent.arff.xz"], read_preset("gas-2014"), holdout=0
    )
    assert list(counts(dataset.train).values()) == [6672, 335, 1664, 93, 842, 41, 189, 783]
    assert (len(dataset.fields), dataset.train.times) == (26, None)
    assert all(each.technique for each in dataset.train.classes[1:])


def test_gas_2015_has_a_clock_and_three_labels_that_give_each_other_away(real_data, save):
    whole = real_data / "gas-2015/IanArffDataset.csv.xz"
    head, *lines = lzma.decompress(whole.read_bytes()).splitlines(keepends=True)
    part = save(b"".join([head, *lines[::11]]))
    with pytest.raises(UserError, match="given away by 'binary result', 'specific result':"):
        load_dataset([part], Config(label="categorized result"))
    for path, label, classes in ((whole, "categorized", 8), (part, "binary", 2), (part, "specific", 36)):
        config = read_preset("gas-2015").overlaid(Config(label=f"{label} result"))
        dataset = load_dataset([path], config, holdout=0)
        assert (len(dataset.fields), len(dataset.train.classes), dataset.time_field) == (16, classes, "time")


def test_kdd99_has_the_contests_categories_and_costs(real_data):
    dataset = load_dataset([real_data / "kdd99/corrected.gz"], read_preset("kdd99"), holdout=0)
    assert counts(dataset.train) == {"normal": 60593, "probe": 4166, "dos": 229853, "u2r": 228, "r2l": 16189}
    assert dataset.costs[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(dataset.fields) == 41


def test_batadal_is_all_normal_and_its_test_file_is_labelled_by_intervals(real_data):
    folder = real_data / "batadal"
    config = read_preset("batadal").overlaid(Config(intervals=str(folder / "attack_intervals.csv")))
    dataset = load_dataset(
        [folder / "BATADAL_dataset03.csv.xz"], config, test=[folder / "BATADAL_dataset04.csv.xz"]
    )
    assert counts(dataset.train) == {"normal": 8761}
    assert counts(dataset.test) == {"normal": 3685, "attack": 492}
    assert len(dataset.fields) == 43
