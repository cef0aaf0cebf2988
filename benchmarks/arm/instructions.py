"""Count the instructions that an emulated Cortex-A53 spends on a message, for docs/deploy.md.

python -m benchmarks.arm.instructions $CPS_DATA GAS-2014.onnx QEMU

QEMU is an aarch64 user-mode qemu 10 that was built with plugins. It also needs gcc, apt and mosquitto.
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


def prepare(folder: Path, data: Path, model: Path) -> ArmRoot:
    root = ArmRoot(folder)
    package = [sys.executable, "-m", "cps_train", "package", model, "--broker", "localhost"]
    for command in (
        [*package, "-o", folder / "arm64.deb"],
        [sys.executable, SCRIPTS / "prepare.py", data, folder],
        ["gcc", "-O2", "-shared", "-fPIC", "-o", folder / "counter.so", HERE / "counter.c"],
    ):
        subprocess.run(command, check=True, stdout=sys.stderr)
    root.unpack(folder / "arm64.deb")
    return root


def compare(folder: Path, root: ArmRoot, model: Path, qemu: str) -> None:
    counter, records = folder / "counter", (folder / "gas-2014.jsonl").read_bytes().splitlines()
    python = root.python("cortex-a53", [qemu, "-plugin", f"{folder}/counter.so,counter={counter}"])
    environment = {"PYTHONPATH": str(root.path / "usr/lib/cps-edge"), "STATE_DIRECTORY": str(folder)}
    broker = Mosquitto(folder)
    subjects = {
        "paho echo, no model": [SCRIPTS / "echo.py", broker.port, 1],
        "one-thread script": [SCRIPTS / "usual.py", broker.port, 1, folder / "stock.onnx", "--one-thread"],
        "cps-edge": ["-m", "cps_edge", "run", "--broker", broker.url, "--model", model],
    }
    print(f"| Instructions a message, emulated | One at a time | In bursts of {BURST} |\n|---|---|---|")
    for name, arguments in subjects.items():
        counter.write_bytes(bytes(8))
        with ExitStack() as stack:
            stack.callback(broker.close)
            broker.start()
            subject = Edge(folder, [*arguments, "--protocol", "3.1.1"], environment, python)
            stack.callback(subject.kill)
            wait_for(lambda subject=subject: "Online" in subject.stdout + subject.stderr)
            counts = per_message(broker, records, lambda: int.from_bytes(counter.read_bytes(), sys.byteorder))
        print(f"| {name} |", *(f"{round(each, -3):,.0f} |" for each in counts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "model", "qemu"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare(folder, prepare(folder, args.data, args.model), args.model, str(args.qemu))


if __name__ == "__main__":
    main()
