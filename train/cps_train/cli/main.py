"""The entry point of `cps-train`."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

from cps_edge.cli.dispatch import Command, dispatch

COMMANDS = {
    "inspect": Command("cps_train.cli.inspect", "Show what `fit` will do with each column, and why."),
    "fit": Command("cps_train.cli.fit", "Train a detector on a plant's history."),
    "export": Command("cps_train.cli.export", "Check a run's model and write it as one ONNX file."),
    "evaluate": Command("cps_train.cli.evaluate", "Score a model on other files."),
    "update": Command("cps_train.cli.update", "Teach a run new recordings and reviewed incidents."),
    "rows": Command("cps_train.cli.rows", "Write the rows that a log's messages make."),
    "console": Command(
        "cps_train.cli.console", "Serve a web page to see alerts, judge them and teach the model."
    ),
    "package": Command("cps_train.cli.package", "Build an offline Debian package for a gateway."),
    "deploy": Command("cps_train.cli.deploy", "Send a model to a running gateway, as a signed order."),
    "flash": Command("cps_train.cli.flash", "Put a package into a copy of a Raspberry Pi OS image."),
    "compare": Command("cps_train.cli.compare", "Compare recipes and baselines on one split."),
    "reproduce": Command("cps_train.cli.reproduce", "Reproduce a paper's tables."),
    "safety-index": Command(
        "cps_train.cli.safety_index", "Rate each link and control loop of a plant by a model's test figures."
    ),
    "demo": Command("cps_train.cli.demo", "Train on a simulated site and watch attacks being caught."),
}
_TRAINING_LIBRARIES = (
    "cryptography",
    "imblearn",
    "lightgbm",
    "onnx",
    "pandas",
    "rich",
    "skl2onnx",
    "sklearn",
)


def main(argv: Sequence[str] | None = None) -> int:
    if not all(map(find_spec, _TRAINING_LIBRARIES)):
        print(
            "cps-train: only the gateway is installed. For training, install the `train` extra: "
            'in the project\'s folder, run  pip install ".[train]"',
            file=sys.stderr,
        )
        return 1
    return dispatch("cps-train", COMMANDS, argv)
