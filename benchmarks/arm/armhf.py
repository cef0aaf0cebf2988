"""Run the armhf package on an emulated Cortex-A7 with Debian 13's libraries, and compare it with this PC.

python -m benchmarks.arm.armhf FOLDER

Each recipe is fitted on a simulated tank and served through a broker. Sparkplug and a signed order follow.
It needs apt, mosquitto, qemu-user-static, gcc-arm-linux-gnueabihf and libc6-dev-armhf-cross.
"""

import argparse
import sys
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cps_export.deploy.package import Package
from cps_train.cli.main import main as cps_train
from cps_train.recipes import RECIPES
from tests.brokers import Edge, Mosquitto
from tests.edge.input.sparkplug_node import EdgeNode
from tests.export.deploy.systems import ArmRoot, call, labels
from tests.orders import make_key
from tests.plant import ATTACK_RECORD, NORMAL_RECORD, START, tank, train

TRIPLET = "arm-linux-gnueabihf"
CPU = "cortex-a7"
VERDICTS = "cps/arm/verdicts/#"


def build_msgspec(folder: Path, root: ArmRoot) -> None:
    """What `pip wheel msgspec` does on a board, with a cross compiler."""
    root.add("libpython3.13-dev", dependencies=False)
    pip = [sys.executable, "-m", "pip"]
    call(*pip, "download", "--no-deps", "--no-binary=msgspec", "--dest", folder, "msgspec")
    with tarfile.open(next(folder.glob("msgspec-*.tar.gz"))) as archive:
        archive.extractall(folder / "source", filter="data")
    [source] = (folder / "source").iterdir()
    tree = folder / "wheel"
    info = tree / f"{source.name}.dist-info"
    info.mkdir(parents=True)
    code = (source / "src/msgspec").rename(tree / "msgspec")
    headers = [f"-I{root.path}/usr/include/python3.13", "-idirafter", root.path / "usr/include"]
    call(
        f"{TRIPLET}-gcc",
        "-O2",
        "-shared",
        "-fPIC",
        *headers,
        code / "_core.c",
        "-lm",
        "-o",
        code / "_core.so",
    )
    (source / "PKG-INFO").rename(info / "METADATA")
    (info / "WHEEL").write_text("Wheel-Version: 1.0\n")
    wheel = folder / f"{source.name}-cp313-cp313-linux_armv7l.whl"
    call(sys.executable, "-m", "zipfile", "--create", wheel, code, info)


def fit(folder: Path, recipe: str) -> Path:
    folder.mkdir()
    no_search = {"auto": "", "focal-lgbm": "rounds = 10\nleaves = 8"}.get(recipe, "C = 10\nsigma = 1")
    (folder / "quick.toml").write_text(f"[recipe]\n{no_search}")
    return train(tank(1500), folder, "--recipe", recipe, "--config", str(folder / "quick.toml"))


def install(folder: Path, root: ArmRoot, model: Path) -> None:
    make_key(folder / "key")
    options = [
        "--arch=armhf",
        "--broker=plant",
        "--id=arm",
        "--wheels",
        folder,
        "--trust",
        folder / "key.pub",
    ]
    if cps_train(list(map(str, ["package", model, *options, "-o", folder / "armhf.deb"]))):
        sys.exit(1)
    root.add(*(name for name in Package.load(folder / "armhf.deb").needs if name.startswith("python3-")))
    root.unpack(folder / "armhf.deb")
    # On a board, these packages' scripts make the links.
    for name in ("blas", "lapack"):
        (root.path / f"usr/lib/{TRIPLET}/lib{name}.so.3").symlink_to(f"{name}/lib{name}.so.3")


@contextmanager
def serving(root: ArmRoot, model: Path, *options: str) -> Iterator[Mosquitto]:
    config = root.path / "usr/share/cps-edge/settings/config.toml"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        broker = Mosquitto(folder)
        stack.callback(broker.close)
        broker.start()
        arguments = ["run", "--config", config, "--model", model, "--broker", broker.url, *options]
        gateway = Edge(folder, arguments, {"STATE_DIRECTORY": str(folder)}, root.launcher(CPU))
        stack.callback(gateway.kill)
        assert len(gateway.online().stderr.splitlines()) < 10, gateway.stderr
        yield broker


def same_labels(root: ArmRoot, model: Path) -> bool:
    table = tank(400, seed=1, start=START + 86_400).drop(columns="state")
    records = table.to_json(orient="records", lines=True)
    expected = labels(model, records)
    with serving(root, model) as broker:
        verdicts = broker.collect(VERDICTS)
        broker.publish("sensors/tank", records.splitlines())
        found = [each["label"] for each in verdicts.wait(len(table))]
    return found == expected and len(set(found)) > 1


def reads_sparkplug(root: ArmRoot, model: Path) -> bool:
    node = EdgeNode(dict.fromkeys(NORMAL_RECORD, "DOUBLE") | {"mode": "STRING"})
    with serving(root, model, "--format=sparkplug") as broker:
        verdicts = broker.collect(VERDICTS)
        for topic, payload in (node.birth(), node.device_birth(NORMAL_RECORD), node.data(ATTACK_RECORD)):
            broker.publish(topic, [payload])
        return verdicts.wait(2)[-1]["label"] == "tamper"


def takes_an_order(root: ArmRoot, model: Path, new: Path, key: Path) -> bool:
    with serving(root, model) as broker:
        return (
            cps_train(["deploy", str(new), "--broker", broker.url, "--gateway=arm", "--key", str(key)]) == 0
        )


def results(folder: Path, root: ArmRoot, models: dict[str, Path]) -> Iterator[tuple[str, bool]]:
    for recipe, model in models.items():
        yield f"{recipe} gives this PC's labels", same_labels(root, model)
    yield "Sparkplug is read", reads_sparkplug(root, models["focal-lgbm"])
    yield (
        "a signed model is installed",
        takes_an_order(root, models["focal-lgbm"], models["auto"], folder / "key"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder")
    folder = parser.parse_args().folder.resolve()
    root = ArmRoot(folder, 13, "armhf")
    build_msgspec(folder, root)
    models = {recipe: fit(folder / recipe, recipe) for recipe in RECIPES}
    install(folder, root, models["auto"])
    passed = True
    for claim, holds in results(folder, root, models):
        print("ok    " if holds else "FAILED", claim, flush=True)
        passed &= holds
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
