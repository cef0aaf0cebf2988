"""What the gateway's tests share. The gateway under test has the id `gw`."""

import json
import sys

from tests.plant import ATTACK_RECORD, NORMAL_RECORD

VERDICTS, ALERTS, ERRORS, STATUS = (f"cps/gw/{name}" for name in ("verdicts/#", "alerts", "errors", "status"))


def normal(count, first_id=0):
    return [NORMAL_RECORD | {"id": number} for number in range(first_id, first_id + count)]


def attacks(count, first_id=0):
    return [each | ATTACK_RECORD for each in normal(count, first_id)]


def refs(peer, topic_filter=VERDICTS):
    return [each["ref"] for each in peer.json(topic_filter)]


def counted(peer, **expected):
    """The counters of the first status that has these values."""
    status = peer.wait_until(lambda each: each.get("counters", {}).items() >= expected.items(), STATUS)
    return status["counters"]


def alerted(peer, label):
    return peer.wait_until(lambda each: (each["state"], each["label"]) == ("open", label), ALERTS)


def patched(code):
    """A launcher that runs `code` in the gateway's process first."""
    return [sys.executable, "-c", f"{code}\nfrom cps_edge.cli.main import main\nraise SystemExit(main())"]


def hastened(times, code=""):
    """A launcher under which time passes so many times faster: for the monotonic clock, and for each wait."""
    return patched(f"""
import select, time
clock, sleep, wait = time.monotonic, time.sleep, select.select
time.monotonic = lambda: {times} * clock()
time.sleep = lambda seconds: sleep(seconds / {times})
select.select = lambda reads, writes, errors, seconds: wait(reads, writes, errors, seconds / {times})
{code}
""")


def labels(peer):
    """Of the health alerts that have opened."""
    return {each["label"] for each in peer.json(ALERTS) if each.get("health")}


def on_record_5(statement):
    return patched(f"""
import os
from cps_edge.detect.detector import Detector
verdict = Detector.verdict
def faulty(self, record, judgement):
    if record.ref == 5:
        {statement}
    return verdict(self, record, judgement)
Detector.verdict = faulty
""")


def saved(tmp_path):
    """The snapshot that the test's gateway has written, if any."""
    return next((json.loads(each.read_bytes()) for each in tmp_path.glob("state/*/*/snapshot.json")), {})
