"""Print the CPU seconds of `fit` and `predict` on one long simulated source, for docs/performance.md.

python benchmarks/gateway/one_source.py FOLDER [CHECKOUT ...]

Each CHECKOUT is a copy of the project, such as a release, to compare with this one. It needs Linux.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import devices
from rig import HERE, heading, row

HISTORY, LIVE = 6_000, 30_000


def cpu_seconds(checkout: Path, *words: object) -> float:
    """Of `python -m` with these words, from its start."""
    path = os.pathsep.join(str(checkout / each) for each in ("edge", "export", "train"))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", *map(str, words)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(folder: Path, *others: Path) -> None:
    table = devices.simulate(HISTORY + LIVE)
    table = table[table["source"] == devices.name(0)].drop(columns="source")
    history, live = folder / "one-source.csv", folder / "one-source.jsonl"
    table[:HISTORY].to_csv(history, index=False)
    table[HISTORY:].to_json(live, orient="records", lines=True)
    heading("Checkout", "fit, CPU s", "predict, CPU s")
    for checkout in (*others, HERE.resolve().parents[1]):
        with tempfile.TemporaryDirectory() as scratch:
            run, model = Path(scratch, "run"), Path(scratch, "model.onnx")
            fit = cpu_seconds(checkout, "cps_train", "fit", history, "-o", run, "--jobs", 1)
            cpu_seconds(checkout, "cps_train", "export", run, "--onnx", "-o", model)
            predict = cpu_seconds(checkout, "cps_edge", "predict", "--model", model, live)
        row(checkout, f"{fit:.1f}", f"{predict:.1f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
