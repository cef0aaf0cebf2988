"""Giving orders from the console. The subscriber hears the answers."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cps_edge.detect.mutes import Mute
from cps_edge.errors import BadInput, UserError
from cps_edge.model.session import model_id
from cps_edge.mqtt.client import Client
from cps_edge.orders.format import Action, RollBack, SetMutes, fingerprint, order_id, unseal
from cps_export.orders import Courier, read_model, read_private_key
from cps_train.console import order_log
from cps_train.console.database import Database
from cps_train.console.order_log import DONE, WAITING, Entry
from cps_train.console.settings import Settings

Scope = tuple[str | None, str | None, str | None]
"""A mute's source, field and label."""


class Orders:
    """Each method returns once the broker has the order, or raises `UserError`."""

    def __init__(self, key: Path, settings: Settings, database: Database) -> None:
        self._key, self._settings, self._database = read_private_key(key), settings, database
        self.fingerprint = fingerprint(self._key.public_key())
        self._one_at_a_time = threading.Lock()

    def install(self, gateway: str, path: Path, model: str, by: str) -> None:
        """`model` is the id that the user was shown."""
        install, content = read_model(path)
        if not install.sha256.startswith(model):
            raise UserError(f"{path} is no longer model {model}")
        with self._courier(gateway) as courier:
            self._give(courier, install, str(install), by, content, path)

    def roll_back(self, gateway: str, model: str, by: str) -> None:
        with self._courier(gateway) as courier:
            self._give(courier, RollBack(model), str(RollBack(model)), by)

    def change_mutes(self, gateway: str, scope: Scope, mute: Mute | None, what: str, by: str) -> None:
        """Put a mute, or none, in the place of any other with this scope."""
        with self._courier(gateway) as courier:
            kept = [
                each
                for each in self._signed_mutes(courier)
                if each.in_force(time.time()) and (each.source, each.field, each.label) != scope
            ]
            self._give(courier, SetMutes((*kept, mute) if mute else tuple(kept)), what, by)

    def mutes_in(self, entry: Entry) -> Sequence[Mute]:
        with suppress(BadInput):  # The console may have had another key then.
            action = unseal(entry.payload or b"", self._key.public_key(), entry.gateway).action
            return action.mutes if isinstance(action, SetMutes) else ()
        return ()

    def _signed_mutes(self, courier: Courier) -> Sequence[Mute]:
        """Those of the latest order that the gateway took or has yet to get, from whichever console.

        A status could be forged, so it can take a mute off this list and never put one on.
        """
        gateway, orders = courier.gateway, []
        with self._database.transaction() as db:
            where = "gateway = ? AND kind = 'mutes' AND payload NOT NULL AND result IN (?, ?)"
            for entry in order_log.select(db, where, gateway, WAITING, DONE, limit=2):
                orders.append((entry.number, entry.id, entry.result, self.mutes_in(entry)))
            name, order = courier.retained.get("mutes", ("", None))
            if order and isinstance(order.action, SetMutes):
                logged = order_log.select(db, "gateway = ? AND id = ?", gateway, name)
                orders.append(
                    (order.number, name, logged[-1].result if logged else WAITING, order.action.mutes)
                )
        report = courier.standing and courier.standing.orders
        for _, name, result, mutes in sorted(orders, key=lambda each: -each[0]):
            result = answer.result if (answer := courier.answer(name)) else result
            if result == WAITING:
                return mutes
            if result == DONE:
                return [each for each in mutes if not report or each in report.mutes]
        return ()

    @contextmanager
    def _courier(self, gateway: str) -> Iterator[Courier]:
        with self._one_at_a_time, Client(self._settings) as client:
            yield Courier(client, self._settings.prefix, gateway, self._key)

    def _give(
        self,
        courier: Courier,
        action: Action,
        what: str,
        by: str,
        content: bytes = b"",
        path: Path | None = None,
    ) -> None:
        """It is logged first, so that no order is ever given unlogged."""
        gateway = courier.gateway
        with self._database.transaction() as db:
            before = order_log.latest(db, gateway, action.kind)
            order, payload = courier.sign(action, by, after=before.number if before else 0)
            entry = Entry(gateway, order_id(payload), action.kind, order.number, time.time(), what, by)
            entry.payload = payload
            if path:
                entry.model, entry.path = model_id(content), str(path.resolve())
            order_log.add(db, entry)
        try:
            courier.send(order, payload, content)
        except UserError as error:
            with self._database.transaction() as db:
                order_log.not_sent(db, entry, str(error))
            raise
        with self._database.transaction() as db:
            order_log.supersede(db, gateway, action.kind, order.number)
