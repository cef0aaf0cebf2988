"""The gateway's side of orders: which model and mutes are in force, and carrying out what arrives."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import get_args

from cps_edge.config import Config
from cps_edge.detect.mutes import Mute
from cps_edge.errors import BadInput, UserError, printable
from cps_edge.input.clock import format_time
from cps_edge.model.session import Model, model_id
from cps_edge.mqtt.connection import Subscription
from cps_edge.mqtt.session import Session
from cps_edge.mqtt.topics import Outputs
from cps_edge.orders.download import Download
from cps_edge.orders.format import (
    Answer,
    Install,
    Kind,
    Order,
    Report,
    Result,
    RollBack,
    SetMutes,
    fingerprint,
    order_id,
    read_public_key,
    unseal,
)
from cps_edge.orders.store import Store
from cps_edge.service.monitor import Monitor
from cps_edge.service.mutes import mismatch, mutable_fields
from cps_edge.service.rate_limit import TokenBucket
from cps_edge.service.state import CRASHES_ALLOWED

log = logging.getLogger(__name__)

_ANSWERS = 10
"""Status holds so many of the latest answers to true orders, and so many to false ones."""
_WAITING = 32
_LISTED_FIELDS = 1_000
_LONGEST_TEXT = 500

Switch = Callable[[Model, tuple[Mute, ...]], None]


class Orders:
    def __init__(self, config: Config, folder: Path) -> None:
        assert config.trust
        self._key, self._id = read_public_key(Path(config.trust)), config.id
        self._topics, self._file = Outputs(config.prefix, config.id), Path(config.model)
        self._store = Store(folder, fingerprint(self._key))
        self._ledger = self._store.ledger
        self._arrived: deque[bytes] = deque(maxlen=_WAITING)
        self._download: tuple[str, Order, Download] | None = None
        self._rejections: deque[Answer] = deque(maxlen=_ANSWERS)
        self._logged_rejections = TokenBucket(20, 1 / 600)
        self._news = self._from_file = False

    @property
    def mutes(self) -> tuple[Mute, ...]:
        return self._ledger.mutes

    @property
    def _packaged(self) -> str | None:
        return self._ledger.file[1] if self._ledger.file else None

    def load_model(self, file: Path) -> Model:
        """The last good model, unless the config's file has changed since that came into force."""
        self._from_file = False
        if _stamp(file) == self._ledger.file:
            for kept in self._ledger.models:
                try:
                    return self._store.load(kept)
                except UserError as error:
                    self._store.damage.append(f"The gateway went back to an earlier model: {error}.")
        self._from_file = True
        return Model.load(file, serving=True)

    def loaded(self, file: Path, model: Model) -> None:
        """What `load_model` gave is now in force."""
        self._file = file
        with suppress(OSError):  # The state folder tells of a disk that cannot be written.
            if self._from_file:
                self._store.keep(model.id, file.read_bytes())
            self._put_first(model.id)
            self._store.save()
        self._store.tidy()

    def listen(self, session: Session, monitor: Monitor, switch: Switch) -> None:
        """`switch` puts a model and mutes in force, or raises `UserError` and changes nothing."""
        self._session, self._monitor, self._switch = session, monitor, switch
        session.subscribe(
            {
                Subscription(self._topics.order(kind), qos=0, required=False): (
                    lambda message: self._arrived.append(message.payload)
                )
                for kind in get_args(Kind)
            }
        )

    def advance(self) -> bool:
        """Call it between batches. Returns whether status has a new answer to tell."""
        while self._store.damage:
            self._monitor.trouble("state-lost", self._store.damage.pop())
        while self._arrived:
            if payload := self._arrived.popleft():  # An empty one only clears what the broker retained.
                self._take(payload)
        if self._download:
            name, order, download = self._download
            try:
                if content := download.advance():
                    self._carry_out(name, order, content)
            except BadInput as error:
                self._answer(name, order, "refused", str(error), alert="bad-order")
        news, self._news = self._news, False
        return news

    def report(self) -> Report:
        ledger, fields = self._ledger, mutable_fields(self._monitor.pipeline.model.manifest)
        return Report(
            ledger.key,
            max([_dated(self._file), *ledger.numbers.values()]),
            next(filter(self._store.has, ledger.models[1:]), None),
            self._packaged,
            self.mutes,
            fields if sum(map(len, fields.values())) <= _LISTED_FIELDS else {},
            (*ledger.answers, *self._rejections),
        )

    def _take(self, payload: bytes) -> None:
        name = order_id(payload)
        try:
            order = unseal(payload, self._key, self._id)
        except BadInput as error:
            self._reject(name, str(error))
            return
        action = order.action
        latest = self._ledger.numbers.get(action.kind, 0)
        if action.kind == "model" and self._download:
            latest = self._download[1].number
        if order.number < latest:
            self._reject(name, f"it is a replay of an earlier order ({action})")
        if order.number <= latest:  # The latest order comes again with each connection.
            return
        if action.kind == "model" and self._download:
            self._answer(*self._download[:2], "superseded", "a later order came before its model had arrived")
        if action.kind == "model" and order.number < _dated(self._file):
            self._answer(name, order, "superseded", "the gateway's package or model file is newer")
        elif isinstance(action, Install):
            self._download = name, order, Download(order, action, self._session, self._topics)
        else:
            self._carry_out(name, order)

    def _carry_out(self, name: str, order: Order, content: bytes = b"") -> None:
        action = order.action
        what = action.changes(self.mutes) if isinstance(action, SetMutes) else str(action)
        try:
            # A model that exhausts the memory would otherwise come back, and do so at every start.
            if self._ledger.begun.count(order.number) >= CRASHES_ALLOWED:
                raise UserError(f"the gateway died {CRASHES_ALLOWED} times while it carried it out")
            self._ledger.begun.append(order.number)
            self._store.save()
            if isinstance(action, SetMutes):
                self._set_mutes(action.mutes)
            else:
                self._set_model(action, content)
        except UserError as error:
            self._answer(name, order, "refused", str(error), alert="order-failed", what=what)
        except OSError as error:
            detail = f"the gateway cannot write to its state folder: {error.strerror}"
            self._answer(name, order, "refused", detail, alert="order-failed", what=what)
        else:
            self._answer(name, order, "done", what=what)

    def _set_mutes(self, mutes: tuple[Mute, ...]) -> None:
        pipeline = self._monitor.pipeline
        for mute in mutes:
            if mute not in self.mutes and (problem := mismatch(mute, pipeline)):
                raise UserError(problem)
        self._switch(pipeline.model, mutes)
        self._ledger.mutes = mutes

    def _set_model(self, action: Install | RollBack, content: bytes) -> None:
        if isinstance(action, RollBack):
            content = self._store.read(action.model, self._file)
        model = Model(content, serving=True)
        model.self_test()
        self._store.keep(model.id, content)
        self._switch(model, self.mutes)
        self._put_first(model.id)

    def _put_first(self, model: str) -> None:
        self._ledger.models = list(dict.fromkeys([model, *self._ledger.models]))[:2]
        self._ledger.file = _stamp(self._file)

    def _answer(
        self, name: str, order: Order, result: Result, detail: str = "", *, alert: str = "", what: str = ""
    ) -> None:
        if self._download and self._download[1] is order:
            self._download[2].close()
            self._download = None
        answer = _worded(name, result, detail, what or str(order.action), order.by)
        answer.kind, answer.number = order.action.kind, order.number
        ledger = self._ledger
        ledger.numbers[order.action.kind] = order.number
        ledger.begun = [each for each in ledger.begun if each != order.number]
        ledger.answers = [*ledger.answers, answer][-_ANSWERS:]
        with suppress(OSError):  # Then the next run takes the order from the broker again.
            self._store.save()
            self._store.tidy()
        self._tell(answer)
        if alert:
            self._monitor.trouble(alert, f"The order “{answer.what}” changed nothing: {answer.detail}.")

    def _reject(self, name: str, why: str) -> None:
        """Anyone who can publish can send these, so they cannot fill the disk or push other answers out."""
        answer = _worded(name, "refused", why)
        self._monitor.trouble("bad-order", f"An order changed nothing: {answer.detail}.")
        if all(each.order != name for each in self._rejections):
            self._rejections.append(answer)
            if self._logged_rejections.take():
                self._tell(answer)

    def _tell(self, answer: Answer) -> None:
        self._news = True
        said = filter(None, (answer.what, answer.by, answer.result, answer.detail))
        log.info("Order %s: %s.", answer.order, ", ".join(said))
        with suppress(OSError):
            self._store.log(answer)


def _worded(name: str, result: Result, detail: str, what: str = "", by: str = "") -> Answer:
    detail, what, by = (printable(each[:_LONGEST_TEXT]) for each in (detail, what, by))
    return Answer(name, format_time(time.time()), result, detail, what, by)


def _dated(file: Path) -> int:
    """Its time, on the scale of orders' numbers. A package's files bear the time of its build."""
    with suppress(OSError):
        return file.stat().st_mtime_ns // 1_000_000
    return 0


def _stamp(file: Path) -> tuple[int, str] | None:
    with suppress(OSError):
        return _dated(file), model_id(file.read_bytes())
    return None
