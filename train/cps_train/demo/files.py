"""The simulated plant as files: histories to fit, and attacks to replay."""

import csv
from collections.abc import Sequence
from pathlib import Path

import msgspec

from cps_edge.errors import UserError
from cps_edge.input.clock import DAY, format_time
from cps_edge.input.log import log_line
from cps_edge.input.record import Message
from cps_edge.input.recording import recording_line
from cps_train.demo.scenario import TRAINED_ATTACKS, UNTRAINED_ATTACK, Sample, Scenario
from cps_train.demo.site import ATTACKS, Event
from cps_train.demo.waterworks import LIE, LIE_SECONDS, WholeSite

HISTORY, NORMAL_RECORDING, ATTACK_RECORDING = "history.csv", "normal.jsonl", "attacks.jsonl"
SITE_LOG, SITE_ATTACKS = "site.jsonl", "site-attacks.jsonl"
RUN, MODEL, GATEWAY_LOG, README = "run", "model.onnx", "gateway.log", "README.txt"
GATEWAY_CONFIG, DATABASE = "gateway.toml", "console.db"
EARLIER_DATABASE, KEY, TRUST = "console-before.db", "site-key", "site-key.pub"
LABEL = "state"
_SITE_DAYS = 4

GUIDE = f"""\
Things to try with the simulated pipeline and its site, from their folder:

  cps-train fit {SITE_LOG} -o {RUN}                   sixteen devices, a controller and no labels
  cps-train export {RUN} --onnx
  cps-edge predict {SITE_ATTACKS}

  cps-train fit {HISTORY} --label {LABEL} -o {RUN}    the pipeline alone, with named attacks
  cps-train fit {NORMAL_RECORDING} -o {RUN}                 or from its normal running alone
  cps-edge predict {ATTACK_RECORDING}

With a broker of your own, in two terminals:

  cps-edge run --broker localhost
  cps-edge replay {SITE_ATTACKS} --broker localhost
"""


def write_files(folder: Path, seed: int) -> list[Sample]:
    """Write the histories, and what follows them in the plant's time. Returns that, for the whole site."""
    claim(folder)
    scenario = Scenario(seed)
    write_history(folder / HISTORY, scenario.attacked(TRAINED_ATTACKS * 12, hours_between=0.85))
    (folder / NORMAL_RECORDING).write_bytes(b"".join(lines(scenario.normal(hours=36))))
    live = scenario.attacked((*TRAINED_ATTACKS, UNTRAINED_ATTACK), hours_between=0.3)
    (folder / ATTACK_RECORDING).write_bytes(b"".join(lines(live)))

    start, end = live[0].time, live[-1].time
    site = write_site(folder, start, seed)
    events = [Event(*attack, start + (end - start) * (0.4 + n / 8), 600) for n, attack in enumerate(ATTACKS)]
    others = site.run(end, [*events, Event(*LIE, start + (end - start) * 0.62, LIE_SECONDS)])
    write_log(folder / SITE_ATTACKS, others)
    return sorted([*live, *others], key=lambda sample: sample.time)


def write_site(folder: Path, until: float, seed: int) -> WholeSite:
    """Write its log, and return the site as it stands then."""
    site = WholeSite(until - _SITE_DAYS * DAY, seed)
    write_log(folder / SITE_LOG, site.run(until))
    return site


def claim(folder: Path) -> None:
    """The demo replaces its own files, and nobody else's."""
    readme = folder / README
    if not (readme.is_file() and b"simulated pipeline" in readme.read_bytes()):
        for name in (
            HISTORY,
            NORMAL_RECORDING,
            ATTACK_RECORDING,
            SITE_LOG,
            SITE_ATTACKS,
            RUN,
            MODEL,
            GATEWAY_LOG,
            GATEWAY_CONFIG,
            DATABASE,
            EARLIER_DATABASE,
            KEY,
            TRUST,
            README,
        ):
            if (folder / name).exists():
                raise UserError(
                    f"{folder / name} is not the demo's, so it is left alone; choose a folder with -o"
                )
    folder.mkdir(parents=True, exist_ok=True)
    readme.write_text(GUIDE, "utf-8")


def write_history(path: Path, samples: Sequence[Sample]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["timestamp", *samples[0].readings, LABEL])
        table.writerows([format_time(each.time), *each.readings.values(), each.state] for each in samples)


def write_log(path: Path, samples: Sequence[Sample]) -> None:
    path.write_bytes(b"".join(log_line(Message(each.source, payload(each), each.time)) for each in samples))


def payload(sample: Sample) -> bytes:
    return msgspec.json.encode({"timestamp": sample.time, **sample.readings})


def lines(samples: Sequence[Sample]) -> list[bytes]:
    """The truth is not in them."""
    return [recording_line(each.readings, each.time, each.source, ref) for ref, each in enumerate(samples, 1)]
