"""cps-train demo"""

import argparse
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from cps_edge.errors import UserError
from cps_edge.shell import command_line
from cps_train.cli.console import check_installed, serve_until_stopped
from cps_train.cli.main import main
from cps_train.console.settings import load_settings
from cps_train.demo import files
from cps_train.demo.live import show_live
from cps_train.demo.shift import SPEED, Shift

_TOUR = """
Open {link}/ in a browser. Stop with Ctrl-C.

The site starts three hours ago, and runs {speed} times as fast until it has caught up with the clock.
Four attacks and one false alert arrive in the next three minutes. Mark the false one, teach the model and
install it. Then roll it back, or mute a device from its tile. The gateway's config is in {folder}."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("cps-demo"), metavar="FOLDER", help="(default: cps-demo)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--files-only", action="store_true", help="write the simulated history and recordings, and stop")
    mode("--console", action="store_true", help="run the site, a gateway and the console until stopped")
    add("--port", type=int, default=8750, metavar="N", help="of the console (default: 8750)")
    add("--seed", type=int, default=0, metavar="N", help="another seed gives the plant another history (0)")


def run(args: argparse.Namespace) -> int:
    if not args.files_only and not find_spec("amqtt"):
        raise UserError(
            "the demo needs its embedded broker, which is in the `demo` extra: "
            'in the project\'s folder, run  pip install ".[demo]"'
        )
    folder = args.output
    if args.console:
        return _run_with_console(folder, args.seed, args.port)
    live = files.write_files(folder, args.seed)
    print("Simulated a site: a gas pipeline, a water tower, a skid, a boiler and ten rooms, with no labels.")
    if not args.files_only:
        from cps_train.demo.broker import embedded_broker

        histories = (str(folder / name) for name in (files.SITE_LOG, files.NORMAL_RECORDING))
        if status := _train(folder, *histories):
            return status
        with embedded_broker() as address:
            show_live(folder, address, live)
    print(f"\nThe files are in {folder}.\n\n{files.GUIDE}", end="")
    return 0


def _run_with_console(folder: Path, seed: int, port: int) -> int:
    from cps_train.demo.broker import embedded_broker

    check_installed()
    shift = Shift(folder, seed)
    print("Simulated a site of ten rooms, a skid, a boiler and a water tower, and logged it for four days.")
    if status := _train(folder, str(folder / files.SITE_LOG)):
        return status
    with embedded_broker() as address, ThreadPoolExecutor() as pool:
        places = {"run": str(folder / files.RUN), "database": str(folder / files.DATABASE)}
        places["key"] = str(folder / files.KEY)
        settings = load_settings(None, {"broker": address, "protocol": "3.1.1", "port": port, **places})
        print(_TOUR.format(link=settings.link, speed=SPEED, folder=folder), flush=True)
        stop = threading.Event()
        running = pool.submit(shift.run, address, stop)
        running.add_done_callback(lambda _: stop.set())
        try:
            serve_until_stopped(settings, stop)
        finally:
            stop.set()
        running.result()
    return 0


def _train(folder: Path, *data: str) -> int:
    trained, model = str(folder / files.RUN), str(folder / files.MODEL)
    return _perform("fit", *data, "-o", trained) or _perform("export", trained, "--onnx", "-o", model)


def _perform(*arguments: str) -> int:
    print(f"\n$ cps-train {command_line(*arguments)}", flush=True)
    return main(arguments)
