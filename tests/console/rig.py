"""A console on a real broker: in this process with a client for its pages, or as the command itself."""

import json
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from bs4 import BeautifulSoup
from jinja2 import MemcachedBytecodeCache
from werkzeug.serving import make_server

from cps_train.console.console import Console
from cps_train.console.settings import load_settings
from cps_train.console.web.app import create_app
from tests.brokers import PATIENCE, free_port, wait_for

ALERTS, STATUS, LISTING, EVIDENCE = (
    f"cps/gw/{each}" for each in ("alerts", "status", "incidents", "evidence")
)
STARTED, ENDED = "2027-03-01T12:00:00.000Z", "2027-03-01T12:30:00.000Z"


class Memory(dict):
    """As much of a memcached client as Jinja needs to keep compiled templates."""

    set = dict.__setitem__


COMPILED_TEMPLATES = MemcachedBytecodeCache(Memory())


def alert(incident="a1", state="open", **changes):
    return {
        "state": state,
        "incident": incident,
        "source": "sensors/tank",
        "label": "unknown",
        "time": ENDED if state == "close" else STARTED,
        "started": STARTED,
        "attack": True,
        "records": 3,
        "fields": ["level"],
        "reasons": [{"field": "level", "value": 9.5, "normal": [2.0, 8.0]}],
    } | changes


def status(**changes):
    sources = {"sensors/tank": {"state": "ok", "records": 5}}
    return {
        "state": "online",
        "instance": "i1",
        "model": "3f7ba6a5",
        "watched_sources": 1,
        "sources": sources,
    } | changes


class Rig:
    def __init__(self, broker, folder, password=None, **settings):
        self.broker, self._stop = broker, threading.Event()
        self.console = Console(
            load_settings(None, {"broker": broker.url, "database": str(folder / "console.db"), **settings})
        )
        self.app = create_app(self.console, password)
        self.app.testing, self.app.jinja_env.bytecode_cache = True, COMPILED_TEMPLATES
        self.client = self.app.test_client()
        workers = [self.console.subscriber, *self.console.notifier.channels]
        self._threads = [threading.Thread(target=each.run, args=(self._stop,)) for each in workers]
        for each in self._threads:
            each.start()
        wait_for(lambda: not self.console.subscriber.problem, "the console to subscribe")

    def close(self):
        self._stop.set()
        for each in self._threads:
            each.join()

    @contextmanager
    def serving(self):
        """Its pages on loopback, for a browser."""
        server = make_server("127.0.0.1", 0, self.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.port}"
        server.shutdown()

    def send(self, *payloads, topic=ALERTS, **options):
        """Returns once the console has taken them: it counts the junk that follows."""
        subscriber = self.console.subscriber
        self.broker.publish(topic, payloads, **options)
        subscriber.latest_unreadable = ""
        self.broker.publish("cps/end/alerts", ["end"])
        wait_for(lambda: subscriber.latest_unreadable.startswith("cps/end/"), "the console to take them")

    def incidents(self, **search):
        return self.client.get("/api/incidents", query_string=search).json

    def page(self, path="/"):
        response = self.client.get(path)
        assert response.status_code == 200
        return BeautifulSoup(response.text, "html.parser")

    def text(self, path="/", part="body"):
        return " ".join(self.page(path).select_one(part).get_text().split())

    def post(self, path, headers=None, **form):
        with self.client.session_transaction() as session:
            token = session.setdefault("token", "t0ken")
        return self.client.post(path, data={"token": token, **form}, headers=headers)


class Command:
    """`cps-train console` as a process."""

    def __init__(self, broker, folder, *flags):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "cps_train", "console", "--broker", broker.url, "--port", str(port)]
        self._log = folder / f"console-{port}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, *map(str, flags)], cwd=folder, stderr=log)
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )

    @property
    def log(self):
        return self._log.read_text()

    def listening(self):
        wait_for(lambda: "Listening" in self.log or self.process.poll() is not None, lambda: self.log)
        assert self.process.poll() is None, self.log
        return self

    def get(self, path, body=None):
        with self._opener.open(self.url + path, body, PATIENCE) as response:
            return response.read().decode()

    def post(self, path, **form):
        token = re.search(r'name="token" value="(\w+)"', self.get(path))[1]
        self.get(path, urlencode({"token": token, **form}).encode())

    def incidents(self):
        return {each["id"]: each for each in json.loads(self.get("/api/incidents?limit=1000"))}

    def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()


class Webhook(ThreadingHTTPServer):
    """A mock of a notification service, on loopback."""

    SECRET = "s3cret-token"

    def __init__(self):
        self.received, self.refused, self.refusing = [], 0, False
        self.longest, self.seconds = 1_000_000, 0
        """The most characters that it takes, and how long it takes to answer."""
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url = f"json://127.0.0.1:{self.server_port}/{self.SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def wait(self, count=1):
        wait_for(lambda: len(self.received) >= count, lambda: f"{count} notifications in {self.received}")
        return self.received[count - 1]


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        refusing = self.server.refusing or len(content["title"] + content["message"]) > self.server.longest
        if refusing:
            self.server.refused += 1
        else:
            self.server.received.append(content)
        time.sleep(self.server.seconds)
        self.send_response(503 if refusing else 200)
        self.end_headers()

    def log_message(self, *_):
        pass
