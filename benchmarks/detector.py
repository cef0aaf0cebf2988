"""Regenerate the figures of the default detector and of `update` on public data, beside stock models.

    python benchmarks/detector.py $CPS_DATA [--seeds 3] [--only gas-2015 ...]

Each model is fitted by the `cps-train` command with default settings, exported, and scored from its file.
"""

import lzma
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random

import cps_train  # noqa: F401  isort: skip  Turns telemetry off first.
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.io.arff import loadarff
from seeds import parser_for, print_means
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cps_edge.detect.mutes import Mute
from cps_edge.input.recording import recording_line
from cps_edge.model.session import Model
from cps_train.data.config import Config, read_preset
from cps_train.data.load import load_dataset, load_rows
from cps_train.demo.scenario import NORMAL
from cps_train.demo.site import Boiler, Room, Skid
from cps_train.evaluation.alerting import measure_incidents
from cps_train.evaluation.assess import assess
from cps_train.evaluation.judging import judge_rows
from cps_train.runs.leave_out import leave_each_out

# A child's peak memory starts from its parent's, so a small process stands between the fit and this one.
COST = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
SITE_STARTS = 1_767_571_200
STOCK = {
    "stock LightGBM": lambda seed: LGBMClassifier(random_state=seed, verbose=-1),
    "stock random forest": lambda seed: RandomForestClassifier(random_state=seed, n_jobs=-1),
}


def fit(scratch, seed, *arguments):
    """The exported model, and what it cost."""
    command = [sys.executable, "-m", "cps_train"]
    fitting = [*command, "fit", *map(str, arguments), "--seed", str(seed), "--jobs", "1"]
    seconds, peak = subprocess.check_output([sys.executable, "-c", COST, *fitting], cwd=scratch).split()
    subprocess.run([*command, "export", "--onnx"], cwd=scratch, check=True, capture_output=True)
    model = Model.load(scratch / "model.onnx")
    return model, {"kB": model.size / 1000, "fit CPU s": float(seconds), "fit GB": int(peak) / 1e6}


def stock_labels(dataset, seed, without=None):
    train = dataset.train.take(dataset.train.labels != without)
    for name, make in STOCK.items():
        # A forest sums its columns in float32, which the largest readings overflow.
        values, test = (np.clip(rows.values, -1e30, 1e30) for rows in (train, dataset.test))
        yield name, make(seed).fit(values, train.labels).predict(test)


def left_out(folder, scratch, seed):
    data = folder / "gas-2014/gas_10_percent.arff.xz"
    model, _ = fit(scratch, seed, data, "--preset", "gas-2014")
    results = leave_each_out(
        model.manifest.kind, load_rows([data], model.manifest.kind, Config()), lambda _: None
    )
    shares = {"auto": [(each.flagged, each.false_alarms) for each in results]}
    dataset = load_dataset([data], read_preset("gas-2014"), seed=seed)
    truth = dataset.test.labels
    for label in range(1, len(dataset.train.classes)):
        for name, labels in stock_labels(dataset, seed, without=label):
            shares.setdefault(name, []).append([np.mean(labels[truth == each] > 0) for each in (label, 0)])
    for name, pairs in shares.items():
        yield name, dict(zip(("flagged %", "false alarms %"), 100 * np.mean(pairs, axis=0), strict=True))


def pca(history):
    """Flags by the Q statistic, with nine tenths of the variance kept and a limit for 1% of later history."""
    cut = len(history) * 3 // 4
    model = make_pipeline(make_pipeline(SimpleImputer(), StandardScaler()), PCA(0.9)).fit(history[:cut])

    def q(values):
        scaled = model[0].transform(values)
        return ((scaled - model[1].inverse_transform(model[1].transform(scaled))) ** 2).sum(axis=1)

    limit = np.quantile(q(history[cut:]), 0.99)
    return lambda values: q(values) > limit


def runs_of(flags):
    rows = np.flatnonzero(flags)
    return np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)


def etaf1(flags, truth):
    """Hwang et al., SAC 2022. An alarm counts if half of it is in attacks, and an attack if 1% has one."""
    attacks, alarms = runs_of(truth), runs_of(flags)
    overlaps = np.array([[np.isin(alarm, attack).sum() for alarm in alarms] for attack in attacks])
    attacked, alarmed = (np.array([len(run) for run in each]) for each in (attacks, alarms))
    for _ in alarms:
        overlaps[overlaps.sum(axis=1) < 0.01 * attacked] = 0
        overlaps[:, overlaps.sum(axis=0) < 0.5 * alarmed] = 0
    found, right = overlaps.sum(axis=1) / attacked, overlaps.sum(axis=0) / alarmed
    recall = np.mean((found > 0) + found) / 2
    precision = np.average((right > 0) + right, weights=np.sqrt(alarmed)) / 2
    return 2 * precision * recall / (precision + recall or 1)


def contest_score(flags, truth):
    """BATADAL's S is the mean of a score for the delays and the balanced accuracy."""
    delays = [flags[rows].argmax() / len(rows) if flags[rows].any() else 1 for rows in runs_of(truth)]
    positives, negatives = flags[truth].mean(), 1 - flags[~truth].mean()
    score = (1 - np.mean(delays) + (positives + negatives) / 2) / 2
    rates = {"true positive rate": positives, "true negative rate": negatives}
    return {"S": score, "eTaF1": etaf1(flags, truth), **rates}


def batadal(folder, scratch, seed):
    normal, attacked = (folder / f"batadal/BATADAL_dataset0{number}.csv.xz" for number in (3, 4))
    model, cost = fit(scratch, seed, normal, "--preset", "batadal", "--holdout", "0")
    rows = load_rows(
        [attacked], model.manifest.kind, Config(intervals=str(folder / "batadal/attack_intervals.csv"))
    )
    truth = rows.labels > 0
    shifted = rows.values * [1.02 if field.name == "P_J300" else 1 for field in model.manifest.kind.fields]
    incidents = assess(model, rows).incidents
    found = {"attacks found": incidents.found, "false alerts": incidents.false_alerts}
    found["found with P_J300 shifted"] = assess(model, replace(rows, values=shifted)).incidents.found
    yield "auto", contest_score(judge_rows(model, rows).labels > 0, truth) | found | cost
    forest = IsolationForest(contamination=0.01, random_state=seed)
    history = load_rows([normal], model.manifest.kind, Config()).values
    yield "PCA", contest_score(pca(history)(rows.values), truth)
    forest.fit(history)
    yield "stock isolation forest", contest_score(forest.predict(rows.values) < 0, truth)


def with_counters(folder, scratch):
    """BATADAL 03 with simulated run hours for each pump, and a totaliser that is reset once."""
    table = pd.read_csv(folder / "batadal/BATADAL_dataset03.csv.xz").drop(columns="ATT_FLAG")
    for column in table.filter(like="S_PU"):
        table[f"hours_{column[2:]}"] = 1200 + table[column].cumsum()
    table["total"] = (table["F_PU1"] * 3.6).groupby(table.index >= 0.8 * len(table)).cumsum().round(1)
    table.to_csv(scratch / "counters.csv", index=False)
    return scratch / "counters.csv"


def normal_only(data, scratch, seed):
    model, cost = fit(scratch, seed, data)
    dataset = load_dataset([data], Config())
    yield "auto", {"flagged %": 100 * assess(model, dataset.test).figures.false_alarms} | cost
    forest = IsolationForest(contamination=0.01, random_state=seed).fit(dataset.train.values)
    yield "stock isolation forest", {"flagged %": 100 * np.mean(forest.predict(dataset.test.values) < 0)}


def updated(scratch, table):
    table.to_csv(scratch / "new.csv", index=False)
    command = [sys.executable, "-m", "cps_train", "update", "cps-run", "new.csv"]
    subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    return Model.load(scratch / "cps-run-2/graph.onnx")


def new_class(folder, scratch, seed):
    """Train without MPCI, update with 100 of its rows, and score the rest of them."""
    with lzma.open(folder / "gas-2014/gas_10_percent.arff.xz", "rt") as file:
        table = pd.DataFrame(loadarff(file)[0]).astype(float)
    mpci = table[table["result"] == 4].sample(frac=1, random_state=seed)
    table.drop(mpci.index).to_csv(scratch / "old.csv", index=False)
    mpci[100:].to_csv(scratch / "rest.csv", index=False)
    old, _ = fit(scratch, seed, "old.csv", "--preset", "gas-2014")
    new = updated(scratch, mpci[:100])
    rest = load_rows([scratch / "rest.csv"], new.manifest.kind, Config())
    shown = {"MPCI named %": 100 * np.mean(judge_rows(new, rest).labels == rest.labels)}
    for name, model in (("before", old), ("after", new)):
        others = load_rows([scratch / "cps-run/held-out.jsonl"], model.manifest.kind, Config())
        shown[f"other classes {name} %"] = 100 * assess(model, others).figures.accuracy
    yield "auto", shown


def recalibrated(folder, scratch, seed):
    """Update with the first two weeks of file 04, P_J300 shifted, and score the rest."""
    old, _ = fit(scratch, seed, folder / "batadal/BATADAL_dataset03.csv.xz", "--preset", "batadal")
    plain = pd.read_csv(folder / "batadal/BATADAL_dataset04.csv.xz", skipinitialspace=True)
    plain["DATETIME"] = pd.to_datetime(plain["DATETIME"], format="%d/%m/%y %H")
    shifted = plain.assign(P_J300=plain["P_J300"] * 1.02)
    new = updated(scratch, shifted[:336].drop(columns="ATT_FLAG"))
    config = Config(intervals=str(folder / "batadal/attack_intervals.csv"))
    for name, model, table in (
        ("unshifted", old, plain),
        ("shifted", old, shifted),
        ("updated", new, shifted),
    ):
        table[336:].to_csv(scratch / "rest.csv", index=False)
        scored = assess(model, load_rows([scratch / "rest.csv"], model.manifest.kind, config))
        yield (
            f"auto, {name}",
            {"flagged %": 100 * scored.figures.false_alarms, "found": scored.incidents.found},
        )
    rows = load_rows([scratch / "rest.csv"], old.manifest.kind, config)
    judged = judge_rows(old, rows, mutes=[Mute(field="P_J300", until=datetime.max.replace(tzinfo=UTC))])
    found = measure_incidents(judged).found
    yield (
        "auto, muted",
        {"flagged %": 100 * np.mean(judged.labels[rows.labels == 0] > 0), "found": found},
    )


def large_site(folder, scratch, seed):
    """What it costs to fit a week of 200 simulated devices: 160 rooms, 20 skids and 20 boilers."""
    random = Random(seed)
    devices = [Room(random, 19 + number % 5, 40) for number in range(160)]
    devices += [kind(random) for kind in (Skid, Boiler) for _ in range(20)]
    with (scratch / "site.jsonl").open("wb") as file:
        for time in range(SITE_STARTS, SITE_STARTS + 7 * 86_400, 30):
            file.writelines(
                recording_line(device.read(time, NORMAL), time, f"sensors/unit{number}", None)
                for number, device in enumerate(devices)
                if time % device.period == 0
            )
    yield "auto", fit(scratch, seed, "site.jsonl")[1]


CASES = {
    "gas-2014-left-out": left_out,
    "gas-2014-update": new_class,
    "batadal": batadal,
    "batadal-update": recalibrated,
    "batadal-counters": lambda folder, scratch, seed: normal_only(
        with_counters(folder, scratch), scratch, seed
    ),
    "skab": lambda folder, *rest: normal_only(folder / "skab/anomaly-free.csv.xz", *rest),
    "large-site": large_site,
}


def main(cases=CASES, description=__doc__):
    parser = parser_for(cases, description)
    parser.add_argument("--no-stock", action="store_true", help="leave out the stock models")
    args = parser.parse_args()
    if args.no_stock:
        STOCK.clear()

    def measure(case, seed):
        with tempfile.TemporaryDirectory() as scratch:
            yield from cases[case](args.folder.resolve(), Path(scratch), seed)

    print_means(args, "Model", measure)


if __name__ == "__main__":
    main()
