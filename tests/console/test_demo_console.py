"""`cps-train demo --console`, with a shorter history and a faster plant."""

import json
import re
import sys
import time
import urllib.request

from cps_edge.model.session import model_id
from cps_train.cli.main import main
from cps_train.demo.site import ATTACKS
from cps_train.demo.waterworks import LIE
from tests.brokers import free_port, wait_for
from tests.models import content_of

HASTENED = """
from cps_train.cli.main import main
from cps_train.demo import files, shift
files._SITE_DAYS, shift.SPEED = 2, 2000
raise SystemExit(main())
"""


def test_it_shows_the_attacks_takes_orders_outlasts_a_bad_config_and_stops_cleanly(start_edge, tmp_path):
    port, opener = free_port(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    demo = start_edge(
        "demo", "--console", "--port", port, "-o", tmp_path, launcher=[sys.executable, "-c", HASTENED]
    )

    def seen():
        found = json.load(opener.open(f"http://127.0.0.1:{port}/api/incidents"))
        values = {
            reason["value"] for each in found for reason in each["reasons"] if reason["field"] == "setpoint"
        }
        attacked = {source for source, _ in (*ATTACKS, LIE)}
        return {each["source"] for each in found} >= attacked and values >= {76, 92}

    try:
        wait_for(lambda: "$ cps-train export" in demo.stdout, lambda: demo.stderr)
        demo.wait_log("Listening")
        wait_for(lambda: time.sleep(0.2) or seen(), "the incidents")

        flags = "--broker", re.search(r"--broker (\S+)", demo.stdout)[1], "--protocol", "3.1.1"
        flags += "--gateway", "demo", "--key", str(tmp_path / "site-key")
        (tmp_path / "other.onnx").write_bytes(content_of("temp"))
        assert main(["deploy", str(tmp_path / "other.onnx"), *flags]) == 0
        config = (tmp_path / "gateway.toml").read_text()
        (tmp_path / "gateway.toml").write_text("[[mute]\n")
        wait_for(lambda: "gateway.toml is not valid TOML" in demo.stdout, lambda: demo.stdout)
        assert seen()
        (tmp_path / "gateway.toml").write_text(config)
        kept = f"with model {model_id(content_of('temp'))}"
        wait_for(lambda: kept in (tmp_path / "gateway.log").read_text(), "the gateway to start again")
        assert "session-lost" not in (tmp_path / "gateway.log").read_text()
    finally:
        status = demo.stop()
    assert status == 0
    assert "descaling begins. It is harmless" in demo.stdout
    assert "Traceback" not in demo.stderr
    assert "Stopped after" in (tmp_path / "gateway.log").read_text()
