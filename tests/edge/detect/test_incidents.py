import pytest
from msgspec.structs import replace

from cps_edge.alerts.episodes import Episodes
from cps_edge.alerts.flag import Flag
from cps_edge.alerts.incidents import Incidents
from cps_edge.model.manifest import AlertRule, Baseline, Class, Field, Kind, Provenance

KIND = Kind(
    fields=tuple(map(Field, "abc")),
    classes=(
        Class("normal", "normal"),
        Class("command", "attack", technique="T1692.001"),
        Class("dos", "attack"),
    ),
    provenance=Provenance("auto", "0"),
)
FLAGS = {
    "c": ("command", 0.7, (0,)),
    "?": ("command", 0.3, (0,)),
    "!": ("command", 0.3, (0,), {0: 1.6}),
    "C": ("command", 0.999, (0,)),
    "k": ("command", 0.7, (2,)),
    "d": ("dos", 0.7, (0,)),
    "x": ("command", 0.7, (0,), {0: 1.1, 1: 1.1}),
    "u": ("unknown", 0.7, (0,), {0: 1.1}),
    "w": ("unknown", 0.7, (0,), {0: 1.6}),
    "W": ("unknown", 0.9, (0,), {0: 6.0}),
    "U": ("unknown", 0.999, (0,), {0: 500.0}),
    "v": ("unknown", 0.999, (0, 1), {0: 1.1, 1: 1.1}),
}


def alerts_for(records, kind=KIND):
    """One character a record: a key of FLAGS, or a dot for a normal one."""
    episodes, incidents = Episodes("tank", kind, Baseline(interval=1.0)), Incidents()
    return [
        (time, alert)
        for time, mark in enumerate(records)
        for alert in incidents.tell(
            episodes.observe(time, time, Flag(time, *FLAGS[mark]) if mark in FLAGS else None), time
        )
    ]


def opened(records):
    return [(time, alert.label, alert.fields) for time, alert in alerts_for(records) if alert.state == "open"]


@pytest.mark.parametrize(
    ("likely", "records", "opens_at"),
    [(0.5, "?" * 20, None), (0.5, "???c", 3), (0.5, "c....???", None), (0.5, "!!", 1), (0.0, "???", 2)],
)
def test_doubtful_flags_need_a_likely_one_or_a_failed_check(likely, records, opens_at):
    alerts = alerts_for(records, replace(KIND, alerts=AlertRule(likely=likely)))
    assert next((time for time, _ in alerts), None) == opens_at


def test_one_long_attack_is_one_incident():
    alerts = alerts_for("c" * 1500 + "." * 40)
    assert [(alert.state, alert.records) for _, alert in alerts] == [
        ("open", 3),
        *(("update", count) for count in (10, 100, 1000)),
        ("close", 1500),
    ]
    assert len({alert.incident for _, alert in alerts}) == 1
    assert alerts[0][1].technique == "T1692.001"


def test_scattered_flags_open_nothing():
    assert opened("c.c....u...c...c...." * 20) == []


def test_a_lull_does_not_split_an_attack():
    assert len(opened(("c" * 10 + "." * 20) * 5)) == 1


@pytest.mark.parametrize(("mark", "label"), [("C", "command"), ("U", "unknown")])
def test_one_near_certain_record_is_enough(mark, label):
    assert opened(f"..{mark}..") == [(2, label, ("a",))]


def test_labels_that_flicker_still_add_up():
    assert opened("cdc") == [(2, "command", ("a",))]


@pytest.mark.parametrize(
    ("records", "second"),
    [
        ("c" * 50 + "ddd", (52, "dos", ("a",))),
        ("c" * 50 + "kkk", (52, "command", ("c",))),
        ("c" * 50 + "xxx", (52, "unknown", ("b",))),
        ("u" * 50 + "vvv", (52, "unknown", ("b",))),
    ],
)
def test_an_open_incident_never_hides_another(records, second):
    assert opened(records)[1:] == [second]


def test_a_lasting_shift_does_not_hide_the_same_attack_twice():
    assert [fields for _, _, fields in opened(("u" * 100 + "v" * 20) * 2)] == [("a",), ("b",), ("b",)]


@pytest.mark.parametrize("records", ["uuu" + "v" * 50, "x" * 50, ("c" * 10 + "u" * 50) * 3])
def test_an_attack_that_spreads_at_once_or_changes_its_look_is_one_incident(records):
    assert len(opened(records)) == 1


@pytest.mark.parametrize(("records", "at"), [("uuu", 2), ("ww", 1), ("W.W", 2), ("U", 0)])
def test_the_higher_the_scores_the_sooner_it_opens(records, at):
    assert opened(records + "u" * 5)[0][0] == at


def test_an_incident_that_gets_much_worse_says_so_once():
    alerts = [(time, each.severity) for time, each in alerts_for("u" * 20 + "W" * 20) if each.worse]
    assert alerts == [(9, "medium"), (20, "high")]
