"""How fast the console's pages answer on a large site with a long history. All of it is simulated.

python benchmarks/console.py [--incidents 100000] [--devices 200]

It needs mosquitto. The incidents are stored by the console's own code, and the pages come over HTTP from
`cps-train console`. Nobody has acknowledged any, which is the worst case for the first screen.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from cps_edge.alerts.alert import SEVERITIES
from cps_edge.input.clock import DAY, format_time
from cps_train.console import incidents, intake
from cps_train.console.database import Database
from cps_train.console.messages import Alert, Part, Reason, Series, Trend

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.brokers import Mosquitto, wait_for
from tests.console.rig import STATUS, Command, status

FIELDS = ("level", "flow", "pressure")
OPEN, JUDGED_SHARE, TRIES = 300, 0.02, 9


def fill(path, count, devices):
    """The latest are open, and the very latest has as many records as a gateway publishes."""
    choice, now = random.Random(0), time.time()
    values = [round(choice.gauss(5, 1), 3) for _ in range(30)]
    with Database(path).transaction() as db:
        for number in range(count):
            started, source = now - 365 * DAY * (1 - number / count), choice.choice(devices)
            series = Series(values, [2.125] * 30, [7.875] * 30)
            alert = Alert(
                state="open" if number >= count - OPEN else "close",
                incident=f"{number:016x}",
                source=source,
                label="unknown",
                started=format_time(started),
                time=format_time(started + 600),
                attack=True,
                severity=choice.choice(SEVERITIES),
                records=12,
                fields=FIELDS,
                reasons=tuple(Reason(each, 9.5, (2.0, 8.0), "range", (2.125, 7.875)) for each in FIELDS),
                trend=Trend(
                    [round(started + 10 * n, 3) for n in range(-25, 5)], dict.fromkeys(FIELDS, series)
                ),
            )
            incident = intake.take_alert(db, "gw", alert)
            if choice.random() < JUDGED_SHARE:
                incidents.judge(db, incident, incidents.FALSE)
        records = [
            {"_source": source, "timestamp": started + 10 * n, **dict.fromkeys(FIELDS, values[n % 30])}
            for n in range(-100, 1900)
        ]
        intake.take_part(db, "gw", Part(1, incident.id, 0, records))
    return incident.id


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--incidents", type=int, default=100_000)
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--run", type=Path, help="a run folder, without which /teach has nothing to list")
    args = parser.parse_args()
    devices = [f"sensors/unit{number}" for number in range(args.devices)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        latest = fill(folder / "cps-console.db", args.incidents, devices)
        print(
            f"{args.incidents:,} incidents take {(folder / 'cps-console.db').stat().st_size / 1e6:,.0f} MB."
        )
        stack.callback((broker := Mosquitto(folder)).close)
        broker.start()
        console = Command(broker, folder, *(["--run", args.run.resolve()] if args.run else []))
        stack.callback(console.kill)
        console.listening()
        sources = {each: {"state": "ok", "kind": "unit"} for each in devices}
        broker.publish(STATUS, [status(sources=sources, watched_sources=len(devices))], retain=True)
        wait_for(lambda: "Online" in console.get("/gateways"))

        month = time.strftime("%Y-%m", time.localtime(time.time() - 200 * DAY))
        searches = ("page=1500", "device=sensors/unit7", "device=unit", "state=unseen", "state=health")
        print(f"{'Page':<44}{'Median':>10}{'Slowest':>10}{'Mean CPU':>10}")
        for path in (
            *("/", f"/incidents/{latest}", "/history", *(f"/history?{each}" for each in searches)),
            *(f"/history?from={month}-01&to={month}-28", "/teach", "/gateways", "/notifications"),
            "/api/incidents",
        ):
            before = cpu_seconds(console)
            seconds = [timed(console, path) for _ in range(TRIES)]
            figures = statistics.median(seconds), max(seconds), (cpu_seconds(console) - before) / TRIES
            print(f"{path:<44}" + "".join(f"{each * 1000:>7.0f} ms" for each in figures))
        print(f"Saving all of history as CSV takes {timed(console, '/history.csv'):.1f} s.")


def cpu_seconds(console):
    user, system = Path(f"/proc/{console.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def timed(console, path):
    start = time.perf_counter()
    console.get(path)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
