"""A bad network between the gateway and a broker."""

import random
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

TO_BROKER, TO_GATEWAY = "to broker", "to gateway"
CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, SUBACK = 1, 2, 3, 4, 8, 9


class Cut(Exception):
    """Ends the connection, after the bytes that it holds."""


class Freeze(Exception):
    """The connection stays open, and never again carries anything in this direction."""


class Proxy:
    """Each MQTT packet goes through `fault(direction, packet)`, which returns the bytes to pass on."""

    def __init__(self, port):
        self.fault = None
        self._port, self._open = port, set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()

    def cut(self, *ends):
        for end in ends or list(self._open):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with suppress(OSError):
            while True:
                gateway, _ = self._server.accept()
                broker = socket.create_connection(("127.0.0.1", self._port))
                self._open |= {gateway, broker}
                for route in ((gateway, broker, TO_BROKER), (broker, gateway, TO_GATEWAY)):
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=route, daemon=True).start()

    def _carry(self, source, target, direction):
        with suppress(OSError, IndexError), source.makefile("rb") as stream:
            try:
                while True:
                    packet, fault = _read_packet(stream), self.fault
                    target.sendall(fault(direction, packet) if fault else packet)
            except Cut as cut:
                target.sendall(*cut.args)
            except Freeze:
                while stream.read1():
                    pass
        self.cut(source, target)
        self._open.discard(source)
        source.close()


def _read_packet(stream):
    head, length = stream.read(1), 0
    for shift in (0, 7, 14, 21):
        head += bytes([stream.read(1)[0]])
        length |= (head[-1] & 0x7F) << shift
        if head[-1] < 0x80:
            break
    return head + stream.read(length)


def cut_after(where, count):
    """Cut once, after so many bytes in one direction."""

    def fault(direction, packet):
        nonlocal count
        if direction == where and count > 0 and (count := count - len(packet)) <= 0:
            raise Cut(packet[: len(packet) + count])
        return packet

    return fault


def drop(where, kind, count=float("inf")):
    """Drop the first so many packets of one kind."""

    def fault(direction, packet):
        nonlocal count
        chosen = (direction, packet[0] >> 4) == (where, kind)
        return b"" if chosen and (count := count - 1) >= 0 else packet

    return fault


class Storm:
    """Every kind of fault, at random. Each direction has its own seeded sequence."""

    def __init__(self, seed):
        self.counts = Counter()
        self.severity = 1.0
        self._random = {each: random.Random(f"{seed} {each}") for each in (TO_BROKER, TO_GATEWAY)}

    def __call__(self, direction, packet):
        generator = self._random[direction]
        odds = {"passed": 200 / self.severity, "dropped": 4, "delayed": 4, "cut": 1.5, "frozen": 0.3}
        (fate,) = generator.choices(list(odds), odds.values())
        self.counts[fate] += 1
        if fate == "cut":
            raise Cut(packet[: generator.randrange(len(packet))])
        if fate == "frozen":
            raise Freeze
        if fate == "delayed":
            time.sleep(generator.expovariate(5))
        return b"" if fate == "dropped" else packet
