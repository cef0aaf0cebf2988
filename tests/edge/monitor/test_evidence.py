"""The records that are kept of an incident."""

import pytest

from cps_edge.alerts import evidence
from cps_edge.input.clock import parse_time
from cps_edge.input.recording import read_recording
from tests.edge.monitor.rig import Rig
from tests.models import LIMIT, NAMED


def kept_times(folder, alert):
    with (folder / alert.evidence).open("rb") as file:
        return [row["timestamp"] for _, row in read_recording(file)]


def test_evidence_is_a_recording_of_the_source_around_the_incident(tmp_path):
    rig = Rig(evidence=str(tmp_path / "kept"))
    rig.send(records=300)
    rig.publish("pump", *[{"level": 5, "flow": 5}] * 50)
    (opened,) = rig.send(records=8, label="MPCI")
    (closed,) = rig.send(records=200)
    assert closed.evidence == opened.evidence
    lead_in = range(303 - evidence.LEAD_IN_RECORDS, 300)
    assert kept_times(tmp_path / "kept", opened) == [*lead_in, *range(300, int(parse_time(closed.time)) + 1)]


def test_evidence_leaves_out_the_incident_before(tmp_path):
    rig = Rig(evidence=str(tmp_path))
    rig.send(records=8, label="MPCI")
    rig.send(records=50)
    (second,) = rig.send(records=8, label="unknown")
    assert 8 < kept_times(tmp_path, second)[0] < 58


def test_evidence_stays_within_its_size_across_restarts_and_spares_other_files(tmp_path):
    (tmp_path / "incident-notes.jsonl").write_text("mine")
    for run in range(2):
        rig = Rig(evidence=str(tmp_path), evidence_megabytes=0.1)
        for number in range(15):
            latest = rig.send(f"meter/{run}/{number}", records=500, label="MPCI")[0]
    assert 80_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_004
    assert (tmp_path / latest.evidence).read_bytes().endswith(b"}\n")
    assert (tmp_path / "incident-notes.jsonl").read_text() == "mine"


@pytest.mark.parametrize("error", ["No space left on device", "Read-only file system"])
def test_a_failing_disk_costs_evidence_but_no_alert(tmp_path, monkeypatch, error):
    def refuse(*_):
        raise OSError(error)

    rig = Rig(evidence=str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setattr("pathlib.Path.open", refuse)
        attack, trouble = rig.send(records=3, label="MPCI")
        assert rig.send(records=3, label="MPCI") == []
    assert (attack.label, attack.evidence, trouble.label) == ("MPCI", None, "evidence-failed")
    assert error in trouble.detail
    assert (tmp_path / rig.send("pump", records=3, label="MPCI")[0].evidence).stat().st_size


def test_keeping_evidence_changes_no_alert(tmp_path):
    def alerts(**settings):
        rig = Rig(**settings)
        raised = rig.send(records=50, label="MPCI") + rig.publish(
            "tank", *[{"level": NAMED, "flow": LIMIT}] * 5
        )
        return [(each.state, each.label, each.fields) for each in raised if each.state == "open"]

    assert alerts(evidence=str(tmp_path)) == alerts()
    assert ("open", "unknown", ("flow",)) in alerts()
