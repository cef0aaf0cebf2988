import random
from itertools import product

import pytest
from paho.mqtt.client import topic_matches_sub

from cps_edge.errors import UserError
from cps_edge.mqtt.topics import Inputs, Outputs, without_overlap

TOPICS = ["/".join(levels) for depth in (1, 2, 3, 4) for levels in product("abc", repeat=depth)]


def random_filter(generator):
    levels = generator.choices("ab+", k=generator.randint(1, 3))
    return "/".join([*levels[:-1], "#"] if generator.random() < 0.3 else levels)


def test_each_wanted_topic_is_subscribed_once_and_no_other_is_scored():
    generator = random.Random(0)
    for _ in range(100):
        filters = [random_filter(generator) for _ in range(generator.randint(1, 4))]
        inputs = Inputs(filters)
        for topic in TOPICS:
            wanted = any(topic_matches_sub(each, topic) for each in filters)
            assert wanted <= sum(topic_matches_sub(each, topic) for each in inputs.filters) <= 1
            assert bool(inputs.match(topic)) == wanted


def test_filters_that_do_not_overlap_are_left_alone():
    filters = ["sensors/#", "controllers/+/state", "controllers/pump"]
    assert without_overlap(filters) == filters


@pytest.mark.parametrize(
    "topic", ["cps/a/verdicts/x/y", "cps/b/status", "site/a/alerts", "cps-bench/1/input"]
)
def test_what_any_gateway_or_benchmark_writes_is_no_input(topic):
    assert not Inputs(["#"], prefix="site").match(topic)


def test_a_plant_may_have_topics_of_its_own_under_the_prefix():
    assert Inputs(["#"]).match("cps/line1/temperature")


@pytest.mark.parametrize("topic_filter", ["", "a/#/b", "a+", "a/b#", "a\0"])
def test_a_malformed_filter_is_refused(topic_filter):
    with pytest.raises(UserError, match="not a topic filter"):
        Inputs([topic_filter])


def test_a_shared_subscription_is_refused_with_the_reason():
    with pytest.raises(UserError, match="scatter each source's context"):
        Inputs(["$share/group/sensors/#"])


@pytest.mark.parametrize(
    ("source", "levels"),
    [
        ("sensors/Pump 3/kühler", "sensors/Pump 3/kühler"),
        ("a/+/#", "a/%2B/%23"),
        ("100%\0\n\uffff", "100%25%00%0A%EF%BF%BF"),
        ("../../status", "%2E%2E/%2E%2E/status"),
    ],
)
def test_a_source_name_stays_text_under_the_prefix(source, levels):
    assert Outputs("cps", "gw").verdicts(source) == f"cps/gw/verdicts/{levels}"


@pytest.mark.parametrize("source", ["x" * 70_000, "/" * 300], ids=["long", "deep"])
def test_a_source_name_too_large_for_a_topic_becomes_a_digest(source):
    assert len(Outputs("cps", "gw").verdicts(source)) == len("cps/gw/verdicts/") + 17
