import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.brokers import free_port, program

PAGE = Path(__file__).parents[3] / "docs" / "tutorial.md"


def test_the_tutorial_followed_word_for_word_ends_in_its_alert(tmp_path):
    for name in ("bash", "openssl", "mosquitto", "mosquitto_sub"):
        program(name)
    page = PAGE.read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("8883", str(free_port()))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = tmp_path / "output"
    with output.open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(600) == 0, output.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    alert = json.loads(output.read_text().splitlines()[-1])
    shown = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert [alert[key] for key in ("state", "source", "label")] == [
        shown[key] for key in ("state", "source", "label")
    ]
    assert "pressure" in alert["fields"]
