"""Regenerate the figures of the default detector on long real streams and on Tennessee Eastman, beside PCA.

    python benchmarks/unlabelled.py $CPS_DATA [--seeds 3] [--only house ...]

Nobody attacked the streams, so what is flagged in them counts as false, and the tampering is simulated.
"""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import cycle

from detector import fit, main, pca  # isort: skip  Turns telemetry off first.
import numpy as np
import pandas as pd

from cps_edge.input.clock import DAY
from cps_train.data.config import Config
from cps_train.data.load import load_rows
from cps_train.evaluation.alerting import measure_incidents
from cps_train.evaluation.judging import judge_rows
from cps_train.evaluation.tampering import Stretch

RECORDS, APART = 40, 300
FAULT_STARTS = 160
HISTORY_ENDS = {
    "ETTh1": "2017-01-01",
    "house": "2016-02-08",
    "turbine": "2011-03-01",
    "districts": "2021-10-01",
}
SITES = ("house", "districts")
"""These streams come from separate instruments, so they are also judged as sites of small devices."""


def tennessee_eastman(folder, scratch, seed):
    history = pd.read_csv(folder / "tep/train.csv.xz").drop(columns="attack", errors="ignore")
    history.to_csv(scratch / "history.csv", index=False)
    model, cost = fit(scratch, seed, "history.csv", "--holdout", "0")
    files = [scratch / "history.csv", *sorted(folder.glob("tep/fault-*"))]
    training, normal, *faults = (load_rows([each], model.manifest.kind, Config()) for each in files)
    by_pca = pca(training.values)
    detectors = {
        "auto": lambda rows: judge_rows(model, rows).labels > 0,
        "PCA": lambda rows: by_pca(rows.values),
    }
    for name, flags in detectors.items():
        runs = np.array([flags(each) for each in faults])
        figures = {
            "fault rows %": 100 * runs[:, FAULT_STARTS:].mean(),
            "normal run %": 100 * flags(normal).mean(),
            "before the faults %": 100 * runs[:, :FAULT_STARTS].mean(),
        }
        yield name, figures | (cost if name == "auto" else {})


def tampered(true, times, history, seed):
    """The values with one field forged in every so many rows, and the start and field of each forgery."""
    random, spreads = np.random.default_rng(seed), np.nanstd(history, axis=0)
    readings = [index for index, column in enumerate(history.T) if len(np.unique(column)) > 30]
    values, forgeries = true.copy(), []
    kinds = cycle(("bias", "ramp", "freeze", "replay", "noise"))
    for start, kind in zip(range(APART, len(true) - RECORDS, APART), kinds, strict=False):
        field = random.choice(readings)
        stretch = Stretch(true, times, start, start + RECORDS, random.choice((-1, 1), len(spreads)))
        hours = (times[stretch.end - 1] - times[start - 1]) / 3600
        size = {"bias": [2 * spreads[field]], "ramp": [3 * spreads[field] / hours], "noise": [spreads[field]]}
        forged = getattr(stretch, kind)(field, *size.get(kind, ()))
        if np.nan_to_num(abs(forged - stretch.true)[:, field]).mean() >= spreads[field] / 4:
            values[start : stretch.end] = forged
            forgeries.append((start, field))
    return values, forgeries


def figures(clean, dirty, forgeries):
    """A forgery is found if three of its rows are flagged that were not flagged without it."""
    new = [(start + np.flatnonzero((dirty & ~clean)[start : start + RECORDS]), at) for start, at in forgeries]
    found = [(rows[0], field) for rows, field in new if len(rows) >= 3]
    return {"flagged %": 100 * clean.mean(), "found %": 100 * len(found) / len(new)}, found


def long_stream(name, folder, scratch, seed):
    table = pd.read_csv(folder / f"long/{name}.csv.xz")
    earlier = table.iloc[:, 0] < HISTORY_ENDS[name]
    files = scratch / "history.csv", scratch / "later.csv"
    for file, part in zip(files, (earlier, ~earlier), strict=True):
        table[part].to_csv(file, index=False)
    model, cost = fit(scratch, seed, files[0], "--holdout", "0")
    history, later = (load_rows([each], model.manifest.kind, Config()) for each in files)
    later = replace(later, labels=np.zeros_like(later.labels))
    forged, forgeries = tampered(later.values, later.times, history.values, seed)

    clean, dirty = judge_rows(model, later), judge_rows(model, replace(later, values=forged))
    shown, found = figures(clean.labels > 0, dirty.labels > 0, forgeries)
    shown["alerts a week"] = 7 * measure_incidents(clean).false_alerts_per_day
    shown["first reason right %"] = 100 * np.mean([dirty.flags[row].fields[0] == at for row, at in found])
    yield "auto", shown | cost
    by_pca = pca(history.values)
    yield "PCA", figures(by_pca(later.values), by_pca(forged), forgeries)[0]

    if name in SITES:
        names = [each.name for each in model.manifest.kind.fields]
        fit(scratch, seed, as_devices(scratch, names, history.times, history.values), "--holdout", "0")
        (clean, alerts), (dirty, _) = (
            judge_devices(scratch, names, later.times, e) for e in (later.values, forged)
        )
        shown, found = figures(clean.any(axis=1), dirty.any(axis=1), forgeries)
        shown["alerts a week"] = alerts / np.ptp(later.times) * 7 * DAY
        yield "auto, a device for each field", shown


def as_devices(scratch, names, times, values):
    """A recording in which each field is a device of its own, and reports a second after the one before."""
    path = scratch / "devices.jsonl"
    with path.open("w") as file:
        for row, at in np.argwhere(~np.isnan(values)).tolist():
            record = {"_source": f"sensors/{at}", "timestamp": times[row] + at, names[at]: values[row, at]}
            print(json.dumps(record), file=file)
    return path


def judge_devices(scratch, names, times, values):
    """Which values `cps-edge predict` flags, and how many incidents it opens."""
    predict = [sys.executable, "-m", "cps_edge", "predict", as_devices(scratch, names, times, values)]
    verdicts = subprocess.check_output([*predict, "--alerts", "alerts.jsonl"], cwd=scratch).splitlines()
    flagged = np.zeros(values.shape, dtype=bool)
    flagged[~np.isnan(values)] = [json.loads(each)["attack"] for each in verdicts]
    alerts = map(json.loads, (scratch / "alerts.jsonl").read_bytes().splitlines())
    return flagged, sum(each["state"] == "open" and each["attack"] for each in alerts)


if __name__ == "__main__":
    main({"tep": tennessee_eastman} | {name: partial(long_stream, name) for name in HISTORY_ENDS}, __doc__)
