"""What the tests of orders share."""

import hashlib
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from cps_edge.detect.mutes import Mute
from cps_edge.orders.format import (
    Install,
    Order,
    SetMutes,
    order_id,
    part_header,
    seal,
)
from cps_export.orders import read_private_key
from cps_train.cli.main import main
from tests.edge.gateway.rig import ALERTS, STATUS, VERDICTS
from tests.models import content_of

LATER = datetime(2999, 1, 1, tzinfo=UTC)
MODEL, MUTES = "cps/gw/orders/model", "cps/gw/orders/mutes"
LEVEL, FLOW = content_of("level"), content_of("flow")


def id_of(content):
    return hashlib.sha256(content).hexdigest()[:8]


class Site:
    """A gateway `gw` that trusts the site's key, and the means to give it orders."""

    def __init__(self, broker, gateway, key, folder, model):
        self.broker, self.key, self.folder, self._gateway = broker, key, folder, gateway
        self.peer = broker.collect(VERDICTS, ALERTS, STATUS)
        self.file = folder / "packaged.onnx"
        self.file.write_bytes(model.read_bytes())
        self.packaged = id_of(model.read_bytes())
        self._number = 0

    def start(self, *flags, **options):
        self.peer.forget()
        flags = "--trust", f"{self.key}.pub", "--model", self.file, *flags
        self.edge = self._gateway(self.broker, *flags, **options).online()
        return self

    def status(self):
        """One that is made after this call."""
        seen = len(self.peer.json(STATUS))
        return self.peer.wait(seen + 2, STATUS)[-1]

    def deploy(self, content=None, *flags, key=None):
        if content:
            (self.folder / "new.onnx").write_bytes(content)
        what = self.folder / "new.onnx" if content else "--roll-back"
        flags = what, "--broker", self.broker.url, "--gateway", "gw", "--key", key or self.key, *flags
        return main(["deploy", *map(str, flags)])

    def order(self, action, **changes):
        self._number = max(self._number + 1, int(time.time() * 1000))
        return replace(Order(gateway="gw", number=self._number, by="test", action=action), **changes)

    def sealed(self, order, key=None):
        return seal(order, read_private_key(key or self.key))

    def install(self, content, sent=None):
        """With no check on this side, and perhaps other parts than the order names."""
        order = self.order(Install(hashlib.sha256(content).hexdigest(), len(content)))
        self.peer.publish("cps/gw/orders/parts/0", [part_header(order) + (sent or content)], retain=True)
        return self.sealed(order)

    def give(self, payload, topic=MODEL):
        self.peer.publish(topic, [payload], retain=True)
        return self.answer(payload)

    def answer(self, payload):
        def answers(status):
            return [e for e in status.get("orders", {}).get("answers", []) if e["order"] == order_id(payload)]

        return answers(self.peer.wait_until(answers, STATUS))[-1]

    def mute(self, *mutes):
        action = SetMutes(tuple(Mute(until=LATER, **each) for each in mutes))
        return self.give(self.sealed(self.order(action)), MUTES)

    @property
    def kept(self):
        return next(self.folder.glob("state/*/*/orders"))
