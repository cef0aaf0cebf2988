"""`cps-train deploy`: send a model to a running gateway, as a signed order."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cps_edge.cli.broker_options import add_broker_options, config_from
from cps_edge.errors import UserError, printable
from cps_edge.mqtt.client import Client
from cps_edge.orders.format import Action, RollBack, order_id
from cps_export.orders import Courier, read_model, read_private_key, signer

UNANSWERED = 3
"""The exit status when the order is still at the broker."""


def add_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("file", nargs="?", type=Path, metavar="MODEL", help="the file from `cps-train export --onnx`")
    what("--roll-back", action="store_true", help="go back to the model that the gateway had before")
    add = parser.add_argument
    add("--gateway", dest="id", required=True, metavar="NAME", help="the gateway's id")
    add("--key", type=Path, required=True, metavar="FILE", help="the private key whose .pub it trusts")
    add("--wait", type=float, default=120, metavar="SECONDS", help="for its answer (default: 120)")
    add_broker_options(parser)


def run(args: Namespace) -> int:
    config, key = config_from(args), read_private_key(args.key)
    install, model = read_model(args.file) if args.file else (None, b"")
    with Client(config) as client:
        courier = Courier(client, config.prefix, config.id, key)
        action: Action = install or _roll_back(courier, config.id)
        order, payload = courier.sign(action, signer())
        courier.send(order, payload, model)
        print(f"Order {order_id(payload)} to gateway {config.id}: {action}.", flush=True)
        answer = courier.answer(order_id(payload), args.wait)
    if not (answer and courier.standing):
        why = "has not answered yet" if courier.online else "is offline"
        why = why if courier.standing else "has no status at this broker, so check its id"
        print(f"Gateway {config.id} {why}. The order waits for it at the broker.")
        return UNANSWERED
    outcome = f"It runs model {courier.standing.model}."
    if answer.result != "done":
        raise UserError(printable(f"gateway {config.id} did not carry it out: {answer.detail}. {outcome}"))
    print(printable(f"Gateway {config.id} has carried it out. {outcome}"))
    return 0


def _roll_back(courier: Courier, gateway: str) -> RollBack:
    if not (courier.standing and courier.standing.orders and courier.standing.orders.previous):
        raise UserError(f"the status of gateway {gateway} names no earlier model; deploy that model's file")
    return RollBack(courier.standing.orders.previous)
