"""The flags that several subcommands share. Each is named for the config key that it overrides."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cps_edge.cli.input_options import add_input_options
from cps_edge.config import Config, load_config
from cps_edge.mqtt.settings import ADDRESS_FORMS, PASSWORD_VARIABLE

_INPUT_KEYS = ("format", "streams")
_USUAL_TOPICS = "as the model's plan says; else sensors/# and controllers/#, or Sparkplug's tree"


def add_broker_options(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML config; flags override it")
    add = parser.add_argument_group("broker").add_argument
    add("--broker", metavar="ADDRESS", help=ADDRESS_FORMS)
    add("--username", metavar="NAME", help="the user to log in as")
    add("--password-file", metavar="FILE", help=f"holds the password; or set {PASSWORD_VARIABLE}")
    add("--allow-clear-password", action="store_true", default=None, help="send the password without TLS")
    add("--ca-file", metavar="FILE", help="trust this CA in place of the system's")
    add("--cert-file", metavar="FILE", help="the client certificate")
    add("--key-file", metavar="FILE", help="its key")
    add("--protocol", choices=["auto", "5", "3.1.1"], help="the MQTT version (default: 5, or else 3.1.1)")


def add_listening_options(parser: ArgumentParser, default: str = _USUAL_TOPICS) -> None:
    add_broker_options(parser)
    parser.add_argument(
        "--topic",
        dest="topics",
        action="append",
        metavar="FILTER",
        help=f"listen here; may be repeated (default: {default})",
    )
    add_input_options(parser)


def config_from(args: Namespace) -> Config:
    """The config that `--config` names, or the defaults, under every given flag that is named for a key."""
    given = {key: str(value) if isinstance(value, Path) else value for key, value in vars(args).items()}
    given = {key: value for key, value in given.items() if value is not None}
    overrides: dict[str, Any] = {key: given[key] for key in Config.__struct_fields__ if key in given}
    overrides["input"] = {key: given[key] for key in _INPUT_KEYS if key in given}
    return load_config(args.config, overrides)
