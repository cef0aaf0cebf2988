"""Time each command on a simulated site and on one ten times as large, for docs/performance.md.

python benchmarks/gateway/commands.py [--devices 12 120] [--days 4]

It needs Linux, ssh-keygen, and mosquitto and its clients.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from rig import HERE, Rig, heading, row, running

from cps_edge.tools.bench.round_trip import Subject

EDGE, TRAIN = ([sys.executable, "-m", each] for each in ("cps_edge", "cps_train"))


class Timed:
    """A command, from its start."""

    def __init__(self, *command: object) -> None:
        self._started = time.perf_counter()
        self._process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def wait_until_it_speaks(self) -> None:
        self._process.stderr.readline()

    def cost(self) -> str:
        said = self._process.stderr.read()
        _, status, used = os.wait4(self._process.pid, 0)
        if status:
            sys.exit(said)
        seconds = time.perf_counter() - self._started
        return f"{seconds:.1f} s, {used.ru_utime + used.ru_stime:.1f} CPU s"


def time_record(rig: Rig, log: Path) -> str:
    with log.open() as lines:
        messages = [(each["topic"], each["payload"].encode()) for each in map(json.loads, lines)]
    options = "--broker", f"127.0.0.1:{rig.port}", "--topic", "sensors/#", "--rows", len(messages)
    record = Timed(*EDGE, "record", "-o", "recorded.jsonl", *options)
    record.wait_until_it_speaks()
    rig.flood(Subject(0, "sensors/#"), messages, 0)
    return record.cost()


def time_deploy(rig: Rig, old: str, new: str) -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "site"], check=True)
    Path("gateway.toml").write_text('id = "north"\nstate_dir = "state"\ntrust = "site.pub"\n')
    broker = "--broker", f"127.0.0.1:{rig.port}"
    with running([*EDGE, "run", "--config", "gateway.toml", "--model", old, *broker], Path("log"), "Online"):
        return Timed(*TRAIN, "deploy", new, "--gateway", "north", "--key", "site", *broker).cost()


def time_commands(devices: int, days: int) -> Iterator[tuple[str, str]]:
    """The last day is new to the model. Only `record` and `predict` take it along with the others."""
    whole, history, later = Path("whole.log"), Path("history.log"), Path("later.log")
    site = [HERE.parent / "large_site.py", whole, "--devices", devices, "--days", days]
    subprocess.run([sys.executable, *map(str, site)], check=True)
    lines = whole.read_bytes().splitlines(keepends=True)
    cut = len(lines) * (days - 1) // days
    history.write_bytes(b"".join(lines[:cut]))
    later.write_bytes(b"".join(lines[cut:]))

    yield "`inspect`", Timed(*TRAIN, "inspect", history).cost()
    yield "`fit`", Timed(*TRAIN, "fit", history).cost()
    yield "`export`", Timed(*TRAIN, "export", "--onnx").cost()
    yield (
        "`predict`",
        Timed(*EDGE, "predict", whole, "-o", "verdicts.jsonl", "--alerts", "alerts.jsonl").cost(),
    )
    yield "`evaluate`", Timed(*TRAIN, "evaluate", "model.onnx", later).cost()
    yield "`update`", Timed(*TRAIN, "update", "cps-run", later).cost()
    rig = Rig(Path())
    with rig.broker():
        yield "`record`", time_record(rig, whole)
        yield "`deploy`", time_deploy(rig, "model.onnx", "cps-run-2/graph.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--devices", type=int, nargs="+", default=[12, 120])
    parser.add_argument("--days", type=int, default=4)
    args = parser.parse_args()
    columns = []
    for devices in args.devices:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            columns.append(dict(time_commands(devices, args.days)))
    heading("Command", *(f"{each} devices" for each in args.devices))
    for command in columns[0]:
        row(command, *(each[command] for each in columns))


if __name__ == "__main__":
    main()
