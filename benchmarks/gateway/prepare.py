"""Write the messages of both gas data sets, and the usual script's model: default LightGBM, converted as is.

python prepare.py DATA_FOLDER OUTPUT_FOLDER
"""

import json
import lzma
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy.io.arff import loadarff

GAS_2015_ROWS = 20_000


def write_messages(table: pd.DataFrame, path: Path) -> None:
    rows = ({key: value for key, value in row.items() if pd.notna(value)} for row in table.to_dict("records"))
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def write_stock_model(table: pd.DataFrame, labels: pd.Series, path: Path) -> None:
    classifier = LGBMClassifier(verbose=-1, random_state=0).fit(table.to_numpy(np.float32), labels)
    model = convert_lightgbm(classifier, initial_types=[("input", FloatTensorType([None, table.shape[1]]))])
    model.metadata_props.add(key="columns", value=json.dumps(list(table.columns)))
    path.write_bytes(model.SerializeToString())


def main(data: Path, output: Path) -> None:
    with lzma.open(data / "gas-2014/gas_10_percent.arff.xz", "rt") as file:
        table = pd.DataFrame(loadarff(file)[0]).astype(float)
    labels = table.pop("result").astype(int)
    write_messages(table, output / "gas-2014.jsonl")
    write_stock_model(table, labels, output / "stock.onnx")

    table = pd.read_csv(data / "gas-2015/IanArffDataset.csv.xz", na_values="?").tail(GAS_2015_ROWS)
    write_messages(table.drop(columns=table.filter(like="result").columns), output / "gas-2015.jsonl")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
