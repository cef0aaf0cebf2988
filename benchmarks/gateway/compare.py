"""Print cps-edge's CPU and latency beside those of plain scripts, for docs/performance.md.

python benchmarks/gateway/compare.py FOLDER {devices,linked,gas-2014,latency}

FOLDER comes from prepare.py. It needs Linux, mosquitto and its clients, River, and a quiet machine.
`gas-2014 --all` adds the usual script, and Node-RED once `npm install --ignore-scripts` has been run in
benchmarks/gateway/node-red.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable
from itertools import islice, repeat
from pathlib import Path

import devices
import numpy as np
from rig import ECHO, GATEWAY, HERE, NODE_RED, ONE_THREAD, RIVER, TOPIC, USUAL, Rig, heading, row

from cps_edge.tools.bench import machine
from cps_edge.tools.bench.round_trip import Load
from cps_edge.tools.bench.traffic import numbered

Figures = dict[str, float]
GAS, SITE, LINKED = "gas-2014", "devices", "linked"
DEVICES = 200
WARM_UP_STEPS, FLOOD_STEPS = 255, 50
"""HalfSpaceTrees begins to score after 250 records."""
GAS_WARM_UP, GAS_FLOOD = 2_000, 15_924
"""The flood is the file one and a half times."""
STRETCHES, STRETCH, ALONE_RATE = 20, 25, 100
SECONDS_BY_RATE = {10: 10, 100: 4, 1_000: 3}


def flood_of_devices(rig: Rig, program: str, data: str, qos: int) -> Figures:
    records, count = rig.records(data), DEVICES * FLOOD_STEPS
    with rig.broker(), rig.subject(program, data, qos) as subject:
        rig.flood(subject, list(devices.messages(records, DEVICES, range(WARM_UP_STEPS))), qos)
        messages = list(devices.messages(records, DEVICES, range(WARM_UP_STEPS, WARM_UP_STEPS + FLOOD_STEPS)))
        start = machine.cpu_seconds(subject.pid)
        answers = rig.flood(subject, messages, qos)
        return {
            "Flood, CPU µs": (machine.cpu_seconds(subject.pid) - start) / answers * 1e6,
            "Lost": count - answers,
            "Peak MB": machine.memory_mb(subject.pid),
        }


def gas_pipeline(rig: Rig, program: str, qos: int) -> Figures:
    records = rig.records(GAS)
    # Its attacks come in blocks, so the messages that go alone are stretches from all over the file.
    starts = range(0, len(records) - STRETCH, len(records) // STRETCHES)
    stretches = [each for at in starts for each in records[at : at + STRETCH]]
    payloads = numbered(records[-GAS_WARM_UP:] + (2 * records)[:GAS_FLOOD] + stretches)
    messages = zip(repeat(TOPIC), payloads)
    with rig.broker(), rig.subject(program, GAS, qos) as subject:
        rig.flood(subject, list(islice(messages, GAS_WARM_UP)), qos)  # Until hot code has been specialised.
        start = machine.cpu_seconds(subject.pid)
        answers = rig.flood(subject, list(islice(messages, GAS_FLOOD)), qos)
        flooded = machine.cpu_seconds(subject.pid) - start
        with rig.client() as client:
            load, start = Load(client, subject, messages, qos), machine.cpu_seconds(subject.pid)
            latencies = load.paced(STRETCHES * STRETCH / ALONE_RATE, ALONE_RATE)
        return {
            "Flood, CPU µs": flooded / answers * 1e6,
            "Alone, CPU µs": (machine.cpu_seconds(subject.pid) - start) / len(latencies) * 1e6,
            "Lost": GAS_FLOOD - answers,
            "Peak MB": machine.memory_mb(subject.pid),
        }


def round_trips(rig: Rig, program: str, data: str, qos: int) -> Figures:
    records, figures = rig.records(data), {}
    if data == GAS:
        messages, warm_up = zip(repeat(TOPIC), numbered(records)), GAS_WARM_UP
    else:
        messages, warm_up = devices.messages(records, DEVICES, range(1_000)), DEVICES * WARM_UP_STEPS
    with rig.broker(), rig.subject(program, data, qos) as subject:
        rig.flood(subject, list(islice(messages, warm_up)), 0)
        with rig.client() as client:
            load = Load(client, subject, messages, qos)
            for rate, seconds in SECONDS_BY_RATE.items():
                p50, p99 = np.percentile(load.paced(seconds, rate), [50, 99]) * 1e3
                figures |= {f"{rate:,}/s, p50 ms": p50, f"{rate:,}/s, p99 ms": p99}
    return figures


def compare(title: str, programs: list[str], measure: Callable[[str], Figures], rounds: int) -> None:
    """The programs take turns, so that a change in the machine's speed meets them all."""
    runs: dict[str, dict[str, list[float]]] = {each: defaultdict(list) for each in [*programs, GATEWAY]}
    for program in list(runs) * rounds:
        for name, figure in measure(program).items():
            runs[program][name].append(figure)
    table = {
        program: {name: (max if name == "Lost" else statistics.median)(each) for name, each in run.items()}
        for program, run in runs.items()
    }
    ours = table[GATEWAY]
    heading(title, *ours)
    for program, figures in table.items():
        row(program, *(f"{each:,.{1 if name.endswith('ms') else 0}f}" for name, each in figures.items()))
    for program in programs:
        ratios = ("" if name == "Lost" else f"{ours[name] / table[program][name]:.2f}" for name in ours)
        row(f"Ratio to {program}", *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=[SITE, LINKED, GAS, "latency"])
    parser.add_argument("--qos", type=int, choices=[0, 1], default=0)
    parser.add_argument("--rounds", type=int, default=1, help="each figure is the median of so many")
    parser.add_argument("--data", choices=[GAS, SITE], default=GAS, help="for latency")
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    rig, qos = Rig(args.folder), args.qos
    data = args.data if args.benchmark == "latency" else args.benchmark
    programs = [ECHO, ONE_THREAD if data == GAS else RIVER]
    if args.all and data == GAS:
        programs += [USUAL, *[NODE_RED] * (HERE / "node-red/node_modules").exists()]
    measure = {
        SITE: lambda program: flood_of_devices(rig, program, SITE, qos),
        LINKED: lambda program: flood_of_devices(rig, program, LINKED, qos),
        GAS: lambda program: gas_pipeline(rig, program, qos),
        "latency": lambda program: round_trips(rig, program, data, qos),
    }[args.benchmark]
    print(machine.board_name())
    compare(f"{data}, QoS {qos}", programs, measure, args.rounds)


if __name__ == "__main__":
    main()
