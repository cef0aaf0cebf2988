"""What a gateway publishes of an incident's records."""

import json

from cps_edge.alerts.evidence import MAX_PUBLISHED_RECORDS
from cps_edge.mqtt.topics import Inputs
from tests.edge.monitor.rig import Rig


class Listening(Rig):
    def __init__(self, **alerts):
        self.parts = []
        super().__init__(**alerts)

    def _publish(self, output):
        super()._publish(output)
        if output.topic == "cps/gw/evidence":
            self.parts.append(json.loads(output.payload))

    def records(self):
        self.wait()
        records = []
        for part in self.parts:
            assert part["first"] == len(records)
            records += part["records"]
        return records


def test_the_messages_hold_what_the_file_holds(tmp_path):
    rig = Listening(publish_evidence=True, evidence=str(tmp_path))
    rig.send(records=150)
    rig.send("pump", records=5)
    opened, *_ = rig.send(records=250, label="MPCI")
    rig.send(records=100)
    assert rig.records() == list(map(json.loads, (tmp_path / opened.evidence).read_bytes().splitlines()))
    assert {part["incident"] for part in rig.parts} == {opened.incident}
    assert len(rig.parts) < 10


def test_no_record_is_published_unless_the_config_asks(tmp_path):
    rig = Listening(evidence=str(tmp_path))
    assert rig.send(records=20, label="MPCI")
    assert not rig.records()


def test_an_endless_incident_stops_publishing():
    rig = Listening(publish_evidence=True)
    rig.send(records=MAX_PUBLISHED_RECORDS + 500, label="MPCI")
    assert len(rig.records()) == MAX_PUBLISHED_RECORDS


def test_a_gateway_never_scores_evidence():
    assert not Inputs(["#"]).match("cps/other/evidence")
