from tests.edge.input.decoding import NOW, Reader


def read(pack, **mapping):
    readings = Reader(mapping=[{"format": "senml", **mapping}]).read("t", pack)
    return [(each.source, each.time, each.error or each.values) for each in readings]


def test_each_kind_of_value_is_read_with_its_base():
    pack = [
        {"bv": 0.1, "bs": 1000, "bver": 10},
        {"n": "power", "v": 0.2, "s": 7},
        {"n": "door", "vb": False},
        {"n": "mode", "vs": "auto"},
        {"n": "photo", "vd": "aGk"},
        {"u": "%RH", "v": 20},
    ]
    assert read(pack) == [
        ("t", None, {"power": 0.3, "power.sum": 1007, "door": False, "mode": "auto", "%RH": 20.1})
    ]


def test_records_of_one_time_make_a_reading_and_readings_come_in_time_order():
    pack = [{"bt": NOW - 60.5, "n": "a", "v": 2}, {"n": "a", "t": -5, "v": 1}, {"n": "b", "v": 3}]
    assert read(pack) == [("t", NOW - 65.5, {"a": 1}), ("t", NOW - 60.5, {"a": 2, "b": 3})]


def test_a_small_time_counts_from_the_arrival():
    pack = [{"bt": -20, "t": 5, "n": "a", "v": 1}, {"t": 20, "n": "a", "v": 2}]
    assert read(pack) == [("t", NOW - 15, {"a": 1}), ("t", None, {"a": 2})]


def test_the_base_name_is_a_source_only_through_a_mapping():
    pack = [{"bn": "dev:1:", "n": "a", "v": 1}, {"n": "b", "v": 2}, {"bn": "dev:2:", "n": "a", "v": 3}]
    assert read(pack) == [("t", None, {"a": 1, "b": 2}), ("t", None, {"a": 3})]
    assert [each[0] for each in read(pack, source="{topic}/{bn}")] == ["t/dev:1", "t/dev:2"]


def test_what_is_no_pack_is_rejected():
    assert "SenML pack" in read({"a": 1})[0][2]
