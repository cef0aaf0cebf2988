"""The simulated plant as files: a history to fit, and recordings to replay."""

import csv
from collections.abc import Sequence
from pathlib import Path

from cps_edge.records.clock import format_time
from cps_edge.records.recording import recording_line
from cps_train.demo.scenario import TRAINED_ATTACKS, UNTRAINED_ATTACK, Sample, Scenario

HISTORY, NORMAL_RECORDING, ATTACK_RECORDING = "history.csv", "normal.jsonl", "attacks.jsonl"
LABEL = "state"
TOPIC = "sensors/pipeline"


def write_files(folder: Path, seed: int) -> list[Sample]:
    """Write all three, one after the other in the plant's time, and return what the last one holds."""
    scenario = Scenario(seed)
    folder.mkdir(parents=True, exist_ok=True)
    write_history(folder / HISTORY, scenario.attacked(TRAINED_ATTACKS * 12, hours_between=0.85))
    (folder / NORMAL_RECORDING).write_bytes(b"".join(lines(scenario.normal(hours=36))))
    live = scenario.attacked((*TRAINED_ATTACKS, UNTRAINED_ATTACK), hours_between=0.3)
    (folder / ATTACK_RECORDING).write_bytes(b"".join(lines(live)))
    return live


def write_history(path: Path, samples: Sequence[Sample]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["timestamp", *samples[0].readings, LABEL])
        table.writerows([format_time(each.time), *each.readings.values(), each.state] for each in samples)


def lines(samples: Sequence[Sample]) -> list[bytes]:
    """The truth is not in them."""
    return [recording_line(each.readings, each.time, TOPIC, ref) for ref, each in enumerate(samples, 1)]
