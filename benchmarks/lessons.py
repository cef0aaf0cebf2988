"""Whether lessons hold, on the demo's simulated site.

python benchmarks/lessons.py [--repeats 20] [--seed 0]

Each event happens once, and the gateway's evidence of it is taught. It then happens again at other times,
with fresh noise, in turn with the other events. Both models are given the same messages. An attack is harmed
if it loses its alert or its severity, or gets the wrong name.
"""

import argparse
import contextlib
import io
import logging
import tempfile
from pathlib import Path

import msgspec

from cps_edge.alerts.alert import SEVERITIES, Alert
from cps_edge.config import load_config
from cps_edge.input.clock import parse_time
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_edge.service.monitor import Monitor
from cps_train.cli.main import main
from cps_train.demo import files
from cps_train.demo.shift import FALSE_ALERT
from cps_train.demo.site import ATTACKS, Event
from cps_train.demo.waterworks import LIE

START, HOUR = 1_767_225_600, 3_600
EVENTS = dict.fromkeys([FALSE_ALERT, *ATTACKS], 900) | {LIE: 1500}
"""With their lengths in seconds."""
TURN = 3.1 * HOUR
"""From one event to the next. It does not divide a day, so the repeats come at all hours."""


def cps_train(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(list(map(str, words))) == 0


def happen(site, start, rounds):
    """The events, one after another, and the site's messages meanwhile."""
    turns = enumerate([*EVENTS.items()] * rounds, 1)
    events = [Event(*event, start + turn * TURN, seconds) for turn, (event, seconds) in turns]
    samples = site.run(events[-1].start + TURN, events)
    return events, [Message(e.source, files.payload(e), e.time, monotonic=e.time) for e in samples]


def incidents(run, events, messages, **alerts):
    """For each event, the last alert of each incident that began in its turn and involves its source."""
    latest = {}

    def hear(output):
        if output.topic.endswith("/alerts") and not (alert := decode(output.payload)).health:
            latest[alert.incident] = (parse_time(alert.started) - events[0].start + 60) // TURN, alert

    decode = msgspec.json.Decoder(Alert).decode
    monitor = Monitor(load_config(None, {"id": "gw", "alerts": alerts}), Model.load(run / "graph.onnx"), hear)
    for start in range(0, len(messages), 500):
        batch = messages[start : start + 500]
        monitor.tick(batch[0].monotonic, True, batch[0].arrived)
        monitor.handle(batch)

    def involves(alert, source):
        return source in alert.sources or source.removeprefix("sensors/") in alert.sources

    return [
        [alert for turn, alert in latest.values() if turn == at and involves(alert, event.source)]
        for at, event in enumerate(events)
    ]


def severity(alerts):
    return max((SEVERITIES.index(each.severity) for each in alerts), default=-1)


def measure(folder, repeats, seed):
    run, evidence = folder / "run", folder / "evidence"
    site = files.write_site(folder, START, seed)
    cps_train("fit", folder / files.SITE_LOG, "-o", run, "--jobs", 1)
    events, messages = happen(site, START, 1)
    examples = dict(zip(EVENTS, incidents(run, events, messages, evidence=str(evidence)), strict=True))
    events, messages = happen(site, events[-1].start + TURN, repeats)
    before = incidents(run, events, messages)

    print("| Event | Taught as | Repeats that alerted | Now quiet or named | Other attacks harmed |")
    print("|---" * 5 + "|")
    # First the true answers are taught together, and then each event is called false by itself.
    true = {event: "false" if event == FALSE_ALERT else event[1] for event in EVENTS}
    for answers in (true, *({event: "false"} for event in EVENTS)):
        words = []
        for event, answer in answers.items():
            for each in examples[event]:
                words += "--incident", evidence / f"incident-{each.incident}.jsonl", answer
        cps_train("update", run, *words, "-o", folder / "taught")
        results = [
            ((event.source, event.name), was, now)
            for event, was, now in zip(
                events, before, incidents(folder / "taught", events, messages), strict=True
            )
            if was
        ]
        for taught, answer in answers.items():
            own = [{each.label for each in now} for event, _, now in results if event == taught]
            held = sum(not labels if answer == "false" else answer in labels for labels in own)
            harmed = [
                severity(now) < severity(was) or any(each.label == answer for each in now)
                for event, was, now in results
                if event not in (taught, FALSE_ALERT)
            ]
            name = f"{taught[1]}, {len(examples[taught])} incident(s)"
            print(f"| {name} | {answer} | {len(own)} | {held} | {sum(harmed)} of {len(harmed)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary), args.repeats, args.seed)
