"""cps-train console"""

import argparse
import threading
from importlib.util import find_spec

from cps_edge.cli.broker_options import add_broker_options
from cps_edge.errors import UserError
from cps_edge.signals import handling
from cps_train.console.settings import LOGIN_VARIABLE, Settings, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_broker_options(parser)
    add = parser.add_argument_group("console").add_argument
    # `run` is where the parser keeps the command's own function.
    add("--run", dest="folder", metavar="RUN", help="the run behind the gateways' model, to teach it")
    add("--key", metavar="FILE", help="the private key that gateways trust, to install models and mute")
    add("--port", type=int, metavar="N", help="(default: 8750)")
    add("--host", metavar="ADDRESS", help="listen here (default: 127.0.0.1); any other needs a password")
    add(
        "--url", help="where users reach it, if by a name or through a proxy; also for links in notifications"
    )
    add("--login-password-file", metavar="FILE", help=f"holds the pages' password; or set {LOGIN_VARIABLE}")
    add("--database", metavar="FILE", help="where history is kept (default: cps-console.db)")
    add("--keep-days", type=float, metavar="N", help="how long an incident is kept (default: 400)")


def run(args: argparse.Namespace) -> None:
    check_installed()
    given = vars(args) | {"run": args.folder}
    overrides = {key: given[key] for key in Settings.__struct_fields__ if given.get(key) is not None}
    serve_until_stopped(load_settings(args.config, overrides), threading.Event())


def check_installed() -> None:
    if not all(map(find_spec, ("apprise", "flask", "waitress"))):
        raise UserError(
            "the console's web server is in the `console` extra: "
            'in the project\'s folder, run  pip install ".[console]"'
        )


def serve_until_stopped(settings: Settings, stop: threading.Event) -> None:
    from cps_train.console.server import serve

    # Being told to stop is a server's ordinary end, so it finishes its step and leaves the broker properly.
    with handling(("SIGINT", "SIGTERM"), lambda *_: stop.set()):
        serve(settings, stop)
