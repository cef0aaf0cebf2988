"""Count the instructions that an emulated Cortex-A53 spends on a message.

python -m benchmarks.arm.instructions FOLDER QEMU

FOLDER comes from benchmarks/gateway/prepare.py. QEMU is an aarch64 user-mode qemu 10 that was built with
plugins. It also needs gcc, apt and mosquitto.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

from tests.brokers import Edge, Mosquitto, wait_for
from tests.export.deploy.systems import ArmRoot

HERE = Path(__file__).parent
SCRIPTS = HERE.parent / "gateway"
SINGLES, BURST, BURSTS = 300, 500, 4


def per_message(broker: Mosquitto, records: list[bytes], count: Callable[[], int]) -> list[float]:
    """Instructions a message when each is answered before the next is sent, and in bursts."""
    peer, payloads = broker.collect("answers", "cps/+/verdicts/#"), cycle(records)

    def send(size: int, times: int) -> float:
        before = count()
        for _ in range(times):
            peer.messages.clear()
            peer.publish("sensors/rtu", list(islice(payloads, size)))
            wait_for(lambda: len(peer.messages) >= size)
        return (count() - before) / (size * times)

    send(BURST, 1)  # until Python has specialised the hot code
    return [send(1, SINGLES), send(BURST, BURSTS)]


def prepare(folder: Path, model: Path) -> ArmRoot:
    root = ArmRoot(folder)
    package = [sys.executable, "-m", "cps_train", "package", model, "--broker", "localhost"]
    for command in (
        [*package, "-o", folder / "arm64.deb"],
        ["gcc", "-O2", "-shared", "-fPIC", "-o", folder / "counter.so", HERE / "counter.c"],
    ):
        subprocess.run(command, check=True, stdout=sys.stderr)
    root.unpack(folder / "arm64.deb")
    return root


def compare(folder: Path, root: ArmRoot, prepared: Path, qemu: str) -> None:
    counter = folder / "counter"
    python = root.python("cortex-a53", [qemu, "-plugin", f"{folder}/counter.so,counter={counter}"])
    broker = Mosquitto(folder)
    gateway = ["-m", "cps_edge", "run", "--broker", broker.url, "--model"]
    subjects = {
        ("paho echo", "gas-2014"): [SCRIPTS / "echo.py", broker.port, 1],
        ("one-thread script", "gas-2014"): [
            SCRIPTS / "usual.py",
            broker.port,
            1,
            prepared / "stock.onnx",
            "--one-thread",
        ],
        ("cps-edge", "gas-2014"): [*gateway, prepared / "gas-2014.onnx"],
        ("cps-edge", "site"): [*gateway, prepared / "site.onnx"],
    }
    print(f"| Instructions a message, emulated | One at a time | In bursts of {BURST} |\n|---|---|---|")
    for (name, data), arguments in subjects.items():
        records = (prepared / f"{data}.jsonl").read_bytes().splitlines()
        environment = {
            "PYTHONPATH": str(root.path / "usr/lib/cps-edge"),
            "STATE_DIRECTORY": str(folder / data),
        }
        counter.write_bytes(bytes(8))
        with ExitStack() as stack:
            stack.callback(broker.close)
            broker.start()
            subject = Edge(folder, [*arguments, "--protocol", "3.1.1"], environment, python)
            stack.callback(subject.kill)
            wait_for(lambda subject=subject: "Online" in subject.stdout + subject.stderr)
            counts = per_message(broker, records, lambda: int.from_bytes(counter.read_bytes(), sys.byteorder))
        print(f"| {name}, {data} |", *(f"{round(each, -3):,.0f} |" for each in counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("folder", "qemu"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepared = args.folder.resolve()
        compare(folder, prepare(folder, prepared / "gas-2014.onnx"), prepared, str(args.qemu))


if __name__ == "__main__":
    main()
