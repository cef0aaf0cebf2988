"""Write the log of a large simulated site, as `mosquitto_sub -F %j` would, for timing the commands on it.

    python benchmarks/large_site.py site.log [--devices 1000] [--days 7]

Each device reports once a minute, by its own clock. A loop of four follows one wandering demand, so they
vouch for each other and for no other loop.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

START = np.datetime64("2026-03-02T00:00:00")
LOOP = {
    "meter": {"flow": (40, 6, 0.2)},
    "logger": {"pressure": (4, -0.3, 0.01), "temperature": (12, 0, 0.1)},
    "pump": {"speed": (1400, 90, 3), "current": (12, 1.5, 0.05), "vibration": (2, 0.2, 0.05)},
    "tank": {"level": (5, -0.4, 0.01)},
}
"""Each field's usual value, how far a unit of demand moves it, and its noise."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--devices", type=int, default=1_000)
    parser.add_argument("--days", type=int, default=7)
    args = parser.parse_args()
    random, loops = np.random.default_rng(0), args.devices // len(LOOP)
    demands = lfilter([0.2], [1, -0.98], random.normal(size=(loops, args.days * 1440)))
    devices = [(random.integers(60), loop, kind) for loop in range(loops) for kind in LOOP]
    with args.log.open("w") as log:
        for hour in range(args.days * 24):
            minutes, lines = np.arange(60 * hour, 60 * hour + 60), []
            for second, loop, kind in devices:
                usual, gain, noise = np.array(list(LOOP[kind].values())).T
                values = random.normal(usual + gain * demands[loop, minutes, None], noise)
                payload = ",".join(rf"\"{name}\":%.2f" for name in LOOP[kind])
                topic = f'"topic":"sensors/{kind}{loop}","qos":0,"retain":0'
                line = f'{{"tst":"%s.000000Z+0000",{topic},"payload":"{{{payload}}}"}}\n'
                times = (START + 60 * minutes + second).astype(str)
                lines += [line % (time, *row) for time, row in zip(times, values.tolist(), strict=True)]
            log.writelines(sorted(lines))


if __name__ == "__main__":
    main()
