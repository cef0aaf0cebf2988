"""Turn alerts into OCSF Detection Findings, one JSON object a line.

mosquitto_sub -h BROKER -c -i cps-ocsf -q 1 -t 'cps/+/alerts' | python3 ocsf.py >> findings.jsonl

With -c and an id of its own, the broker keeps the alerts that are sent while the subscriber is away.
"""

import json
import sys
from datetime import datetime

DETECTION_FINDING = 2004
ACTIVITIES = {"open": 1, "update": 2, "close": 3}
INFORMATIONAL = 1
SEVERITIES = {"low": 2, "medium": 3, "high": 4, "critical": 5}
UNMAPPED = ("label", "fields", "reasons", "findings", "model", "evidence", "sequence", "number")


def finding(alert):
    activity = ACTIVITIES[alert["state"]]
    name = alert.get("pattern", "unknown") if alert["label"] == "unknown" else alert["label"]
    info = {"uid": alert["incident"], "title": f"{name} at {alert['source']}"}
    if "pattern" in alert:
        info["types"] = [alert["pattern"]]
    if "technique" in alert:
        info["attacks"] = [attack(alert["technique"])]
    event = {
        "category_uid": 2,
        "class_uid": DETECTION_FINDING,
        "activity_id": activity,
        "type_uid": DETECTION_FINDING * 100 + activity,
        "time": milliseconds(alert["time"]),
        "start_time": milliseconds(alert["started"]),
        "severity_id": INFORMATIONAL if alert.get("trial") else SEVERITIES[alert.get("severity", "medium")],
        "is_alert": alert["state"] != "close" and not alert.get("trial"),
        "message": alert.get("detail", info["title"]),
        "finding_info": info,
        "resources": [{"name": each} for each in alert.get("sources", [alert["source"]])],
        "metadata": {"version": "1.4.0", "product": {"name": "cps-detect"}},
        "unmapped": {key: alert[key] for key in UNMAPPED if key in alert},
    }
    if "recovered" in alert:
        event["end_time"] = milliseconds(alert["recovered"])
    if "confidence" in alert:
        event["confidence_score"] = round(100 * alert["confidence"])
    return event


def attack(uid):
    """T1692.001 is a sub-technique of T1692."""
    parent, dot, _ = uid.partition(".")
    return {"technique": {"uid": parent}} | ({"sub_technique": {"uid": uid}} if dot else {})


def milliseconds(time):
    return round(1000 * datetime.fromisoformat(time).timestamp())


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(finding(json.loads(line))), flush=True)
