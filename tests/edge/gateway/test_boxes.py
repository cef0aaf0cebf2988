import random
from collections import Counter
from itertools import count

import pytest

from cps_edge.input.record import Message
from cps_edge.mqtt.inbox import MAX_BYTES, Inbox
from cps_edge.mqtt.outbox import MAX_OUTPUTS, Outbox, Output


class Far:
    """The far end of an outbox."""

    def __init__(self, topics="", window=10):
        self.published, self.refused = {}, []
        self._ids = count(1)
        self.outbox = Outbox(lambda output, _: self.refused.append(output.topic))
        self.outbox.connected(window, None)
        for topic in topics:
            self.outbox.put(Output(topic, b""))

    def release(self):
        """What is newly published, by packet id."""
        self.published = {}
        self.outbox.release(self._publish)
        return self.published

    def _publish(self, output):
        self.published[packet_id := next(self._ids)] = output.topic
        return packet_id if output.qos else 0


def deliver(inbox, packet_id, payload=b"1", duplicate=False):
    inbox.put(Message("a", payload, 0.0), packet_id, duplicate)


def test_inputs_are_acknowledged_in_order_and_only_after_their_outputs():
    far, inbox = Far("ab"), Inbox(Counter())
    for packet_id, output_number in ((11, 1), (12, 2), (13, 2)):
        deliver(inbox, packet_id)
        inbox.pop()
        inbox.acknowledge_after(output_number)
    far.release()
    far.outbox.answered(2, None)
    assert inbox.to_acknowledge(far.outbox.settled) == []
    far.outbox.answered(1, None)
    assert inbox.to_acknowledge(far.outbox.settled) == [11, 12, 13]


def test_no_more_is_in_flight_than_the_broker_takes_and_it_is_sent_again_after_a_disconnect():
    far = Far("abcd", window=2)
    assert far.release() == {1: "a", 2: "b"}
    far.outbox.answered(1, None)
    assert far.release() == {3: "c"}
    far.outbox.disconnected(by_output=True)
    assert far.release() == {4: "b", 5: "c"}


@pytest.mark.parametrize("seed", range(20))
def test_only_outputs_that_end_connections_are_given_up(seed):
    generator = random.Random(seed)
    topics = generator.choices("abcdXY", k=200)
    far, taken, connections = Far(topics), [], 1
    while far.outbox:
        published = far.release()
        if any(topic.isupper() for topic in published.values()):
            far.outbox.disconnected(by_output=True)
            connections += 1
        else:
            taken += published.values()
            for packet_id in published:
                far.outbox.answered(packet_id, None)
    assert taken == [topic for topic in topics if topic.islower()]
    assert sorted(far.refused) == sorted(topic for topic in topics if topic.isupper())
    assert connections <= 13


def test_a_banned_topic_is_tried_again_and_works_once_the_broker_allows_it(monkeypatch):
    far = Far("X")
    while far.release():
        far.outbox.disconnected(by_output=True)
    monkeypatch.setattr("time.monotonic", lambda: float("inf"))
    for topic in "XXX":
        far.outbox.put(Output(topic, b""))
    (alone,) = far.release()
    far.outbox.answered(alone, None)
    assert (far.refused, list(far.release().values())) == (["X"], ["X", "X"])


def test_a_silent_network_is_no_outputs_fault():
    far = Far("a")
    for _ in range(50):
        assert list(far.release().values()) == ["a"]
        far.outbox.disconnected(by_output=False)


@pytest.mark.parametrize(
    ("qos", "size", "most"), [(0, 1, MAX_OUTPUTS), (1, 1, MAX_OUTPUTS), (1, 100_000, 40)]
)
def test_the_outbox_fills_up_by_count_and_by_size(qos, size, most):
    outbox = Far().outbox
    while not outbox.full:
        outbox.put(Output("a", bytes(size), qos))
    assert len(outbox) == most


def test_a_full_inbox_counts_what_it_drops_and_keeps_the_order_of_what_will_come_again():
    inbox = Inbox(counters := Counter())
    for packet_id, size in ((1, MAX_BYTES), (0, 1), (2, 1)):
        deliver(inbox, packet_id, bytes(size))
    inbox.pop()
    deliver(inbox, 3)
    assert (len(inbox), inbox.unacknowledged, inbox.deferring) == (0, 1, True)
    assert +counters == {"dropped_by_gateway": 1}


def test_qos_0_outputs_do_not_wait_for_a_full_window():
    far = Far("ab", window=1)
    far.outbox.put(Output("c", b"", qos=0))
    assert sorted(far.release().values()) == ["a", "c"]


def test_a_throttled_output_goes_first_after_a_pause_and_is_given_up_only_if_others_pass(monkeypatch):
    now = 1.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    far = Far("Xa")
    for _ in range(200):
        published = far.release()
        assert list(published.values()) == ["X", "a"]
        for packet_id in reversed(published):
            far.outbox.answered(packet_id, "Quota exceeded")
        assert (far.release(), far.outbox.settled, far.refused) == ({}, 0, [])
        now += 1
    for packet_id, topic in far.release().items():
        far.outbox.answered(packet_id, "Quota exceeded" if topic == "X" else None)
    now += 1
    assert (far.release(), far.outbox.settled, far.refused) == ({}, 2, ["X"])


@pytest.mark.parametrize(
    ("arrivals", "scored"),
    [
        ("1a 2b 3c - 1a* 2b* 3c* 4d*", "abcd"),
        ("7a 8b - 1a* 2b* 3c", "abc"),
        ("7a 8b - 7a 8b 30000c 30001d | 9e", "abcde"),
        ("1a 2b 3c 1d 4e 2f 9g", "abcdefg"),
        ("1a 2a - 1a* 2a* 3a* 4a", "aaaa"),
        ("1a 65535a | 1a*", "aaa"),
        ("1a | 1b*", "ab"),
    ],
    ids=["mosquitto", "RabbitMQ", "aedes", "ids from a pool", "a steady value", "wrap", "other content"],
)
def test_a_message_that_comes_again_is_scored_once(arrivals, scored):
    """A packet id, a payload, and * for the duplicate flag. | acknowledges and reconnects; - is a cut."""
    inbox, taken = Inbox(Counter()), []
    for word in [*arrivals.split(), "|"]:
        if word in "|-":
            taken += inbox.pop_all()
            inbox.acknowledge_after(1)
            inbox.to_acknowledge(settled=word == "|")
            inbox.disconnected()
        else:
            plain = word.rstrip("*")
            deliver(inbox, int(plain[:-1]), plain[-1].encode(), duplicate=word != plain)
    assert b"".join(each.payload for each in taken).decode() == scored
