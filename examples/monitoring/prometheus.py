"""Keep the gateways' status as Prometheus metrics, in a file for node_exporter's textfile collector.

mosquitto_sub -h BROKER -t 'cps/+/status' | python3 prometheus.py /var/lib/prometheus/node-exporter/cps.prom
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

# These go down as well as up.
LEVELS = {"senders", "held_values", "streams", "sparkplug_waiting"}
# Prometheus pays for every series, and anyone who can publish can make up devices. A gateway lists those with
# a problem first, and cps_sources_unlisted counts the ones that get no series.
MAX_SOURCES = 500


def samples(status):
    """Each metric's name, value and labels. A last will has only the state."""
    yield "cps_online", int(status["state"] == "online"), {}
    if "model" in status:
        yield "cps_model_info", 1, {"model": status["model"]}
        yield "cps_uptime_seconds", status["uptime"], {}
    for name, value in status.get("counters", {}).items():
        yield f"cps_{name}" if name in LEVELS else f"cps_{name}_total", value, {}
    if "drift" in status:
        yield "cps_open_incidents", status["open_incidents"], {}
        yield "cps_flagged_ratio", status["drift"]["flagged"], {}
        yield "cps_drifting_fields", len(status["drift"]["drifting"]), {}
    for pattern, count in status.get("open_patterns", {}).items():
        yield "cps_open_patterns", count, {"pattern": pattern}
    if "sources" in status:
        listed = list(status["sources"].items())[:MAX_SOURCES]
        yield "cps_sources_unlisted", status["watched_sources"] - len(listed), {}
        for name, source in listed:
            yield from source_samples(source, {"source": name})


def source_samples(source, labels):
    yield "cps_source_up", int(source["state"] == "ok"), labels
    yield "cps_source_records_total", source["records"], labels
    yield "cps_source_flagged_ratio", source.get("flagged", 0), labels
    yield "cps_source_unguarded_fields", len(source.get("unguarded", ())), labels
    if "seconds_ago" in source:
        yield "cps_source_silence_seconds", source["seconds_ago"], labels


def exposition(statuses):
    metrics = defaultdict(list)
    for gateway, status in statuses.items():
        for name, value, labels in samples(status):
            pairs = ",".join(
                f'{key}="{escape(text)}"' for key, text in {"gateway": gateway, **labels}.items()
            )
            metrics[name].append(f"{name}{{{pairs}}} {value}\n")
    return "".join(
        f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n{''.join(lines)}"
        for name, lines in metrics.items()
    )


def escape(text):
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


if __name__ == "__main__":
    target, statuses = Path(sys.argv[1]), {}
    for line in filter(bytes.strip, sys.stdin.buffer):
        status = json.loads(line)
        statuses[status["id"]] = status
        draft = target.with_suffix(".draft")
        draft.write_text(exposition(statuses), encoding="utf-8")
        draft.replace(target)
