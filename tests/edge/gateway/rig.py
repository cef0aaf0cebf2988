"""What the gateway's tests share. The gateway under test has the id `gw`."""

import select
import socket
import sys
import threading
from contextlib import suppress

from tests.plant import ATTACK_RECORD, NORMAL_RECORD

VERDICTS, ALERTS, ERRORS, STATUS = (f"cps/gw/{name}" for name in ("verdicts/#", "alerts", "errors", "status"))


def normal(count, first_id=0):
    return [NORMAL_RECORD | {"id": number} for number in range(first_id, first_id + count)]


def attacks(count, first_id=0):
    return [each | ATTACK_RECORD for each in normal(count, first_id)]


def refs(peer, topic_filter=VERDICTS):
    return [each["ref"] for each in peer.json(topic_filter)]


def counted(peer, **expected):
    """The counters of the first status that has these values."""
    status = peer.wait_until(lambda each: each.get("counters", {}).items() >= expected.items(), STATUS)
    return status["counters"]


def alerted(peer, label):
    return peer.wait_until(lambda each: (each["state"], each["label"]) == ("open", label), ALERTS)


def patched(code):
    """A launcher that runs `code` in the gateway's process first."""
    return [sys.executable, "-c", f"{code}\nfrom cps_edge.cli.main import main\nraise SystemExit(main())"]


class Proxy:
    """Carries connections to a broker, one at a time, and can cut one after so many bytes."""

    def __init__(self, port):
        self._port = port
        self._server = socket.create_server(("127.0.0.1", 0))
        self._left = {}
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def cut_after(self, direction, count):
        self._left[direction] = count

    def _serve(self):
        with suppress(OSError):
            while True:
                gateway, _ = self._server.accept()
                broker = socket.create_connection(("127.0.0.1", self._port))
                with gateway, broker, suppress(OSError):
                    self._carry({gateway: (broker, "to broker"), broker: (gateway, "to gateway")})

    def _carry(self, routes):
        while True:
            for source in select.select(routes, [], [])[0]:
                target, direction = routes[source]
                chunk = source.recv(65_536)
                if not chunk:
                    return
                if direction in self._left:
                    if len(chunk) >= self._left[direction]:
                        target.sendall(chunk[: self._left.pop(direction)])
                        return
                    self._left[direction] -= len(chunk)
                target.sendall(chunk)
