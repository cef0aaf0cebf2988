"""Write the benchmarks' messages and models: NAME.jsonl and NAME.onnx for each data set, and stock models.

python benchmarks/gateway/prepare.py $CPS_DATA FOLDER [gas-2014] [devices] [linked] [site]
"""

import json
import lzma
import subprocess
import sys
from functools import partial
from pathlib import Path

import devices
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.io.arff import loadarff


def train(*words: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "cps_train", *map(str, words)], check=True, stdout=subprocess.DEVNULL
    )


def write_model(path: Path, *history: object) -> None:
    """With the defaults of `fit`."""
    train("fit", *history, "-o", path.with_suffix(".run"))
    train("export", path.with_suffix(".run"), "--onnx", "-o", path)


def write_messages(rows: list[dict], path: Path, *, without: tuple[str, ...] = ()) -> None:
    kept = ({key: value for key, value in row.items() if key not in without} for row in rows)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in kept))


def write_stock_models(table: pd.DataFrame, labels: pd.Series, output: Path) -> None:
    """Default LightGBM, converted as is. Node.js cannot take the converter's map, and gets a plain tensor."""
    classifier = LGBMClassifier(verbose=-1, random_state=0).fit(table.to_numpy(np.float32), labels)
    for name, zipmap in (("stock.onnx", True), ("stock-tensor.onnx", False)):
        inputs = [("input", FloatTensorType([None, table.shape[1]]))]
        model = convert_lightgbm(classifier, initial_types=inputs, zipmap=zipmap)
        model.metadata_props.add(key="columns", value=json.dumps(list(table.columns)))
        (output / name).write_bytes(model.SerializeToString())


def write_gas(data: Path, output: Path) -> None:
    gas = data / "gas-2014/gas_10_percent.arff.xz"
    with lzma.open(gas, "rt") as file:
        table = pd.DataFrame(loadarff(file)[0]).astype(float)
    labels = table.pop("result").astype(int)
    write_messages(table.to_dict("records"), output / "gas-2014.jsonl")
    write_stock_models(table, labels, output)
    write_model(output / "gas-2014.onnx", gas, "--preset", "gas-2014")


def write_devices(name: str, output: Path) -> None:
    table, fitted = devices.simulate(3_000, linked=name == "linked"), output / f"{name}-prototypes.onnx"
    history, live = table[: len(table) // 2], table[len(table) // 2 :]
    history.to_csv(output / f"{name}.csv", index=False)
    write_model(fitted, output / f"{name}.csv", "--source", "source")
    devices.write_model(fitted, 200, output / f"{name}.onnx")
    write_messages(live.to_dict("records"), output / f"{name}.jsonl", without=("source",))


def write_site(output: Path) -> None:
    demo = output / "demo"
    train("demo", "--files-only", "-o", demo)
    write_model(output / "site.onnx", demo / "site.jsonl")
    rows = list(map(json.loads, (demo / "site.jsonl").read_bytes().splitlines()))
    write_messages(rows, output / "site.jsonl", without=("_version", "id"))


def main(data: str, folder: str, *names: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    writers = {"gas-2014": partial(write_gas, Path(data)), "site": write_site}
    writers |= {name: partial(write_devices, name) for name in ("devices", "linked")}
    for name in names or writers:
        writers[name](Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
