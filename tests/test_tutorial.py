"""The tutorial, followed word for word: its files are saved, its commands run, and its outputs waited for."""

import getpass
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

from tests.brokers import free_port, program, wait_for

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\s+)?```(\w+)\n(.*?)```", re.DOTALL)
CONSOLE_PORT = "8750"


class Terminals(ExitStack):
    """All of them write to one log."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._log, self._read = folder, folder / "terminals.log", 0

    def run(self, line):
        name, *arguments = shlex.split(line, comments=True)
        path = Path(sys.executable).with_name(name) if name.startswith("cps-") else program(name)
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [path, *arguments],
                cwd=self._folder,
                env=os.environ | {"STATE_DIRECTORY": str(self._folder / "state")},
                stdout=log,
                stderr=log,
            )
        self.enter_context(process)
        self.callback(process.kill)
        if not line.endswith("# keeps running"):
            assert process.wait(600) == 0, self._log.read_text()

    def expect(self, shown):
        """Each line must appear after the one before. Three dots stand for any text."""
        for line in shown.splitlines():
            if line.strip("."):
                pattern = re.compile(".*".join(map(re.escape, line.split("..."))))
                self._read = wait_for(
                    lambda pattern=pattern: pattern.search(self._log.read_text(), self._read),
                    lambda line=line: f"{line!r} in\n{self._log.read_text()[self._read :]}",
                ).end()


def test_the_tutorial_gives_the_output_that_it_shows(tmp_path):
    ports = {each: str(free_port()) for each in ("1884", "8884", CONSOLE_PORT)}
    page = PAGE.read_text(encoding="utf-8").replace("train console", f"train console --port {CONSOLE_PORT}")
    page = re.sub("|".join(ports), lambda found: ports[found[0]], page)

    def alerted():
        with urlopen(f"http://127.0.0.1:{ports[CONSOLE_PORT]}/api/incidents") as answer:
            return sorted(each["source"] for each in json.load(answer) if each["attack"])

    with Terminals(tmp_path) as terminals:
        for name, language, text in BLOCK.findall(page):
            if name:
                # Started by root, mosquitto would become a user who cannot read the folder.
                (tmp_path / name).write_text(f"{text}user {getpass.getuser()}\n")
            elif language == "sh":
                for line in text.splitlines():
                    terminals.run(line)
            else:
                terminals.expect(text)
        attacked = ["sensors/boiler", "sensors/room10", "sensors/skid", "sensors/tower"]
        wait_for(lambda: alerted() == attacked, alerted)
