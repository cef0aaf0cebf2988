"""Print the gateway's peak memory on a large site, its start and its idle cost, for docs/performance.md.

python benchmarks/gateway/memory.py FOLDER {known,linked,unknown,idle}

FOLDER comes from prepare.py. It needs Linux, and mosquitto and its clients. The gateway has its default
settings. Its model has a baseline for each `known` device, and for none of the `unknown` ones.
`linked` devices are known, and vouch for each other.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import devices
from rig import GATEWAY, Rig, heading, row

from cps_edge.tools.bench import machine

DATA = "devices"


def serve(rig: Rig, count: int, relation: str, steps: int) -> None:
    known, model = relation != "unknown", f"{count}-{relation}"
    data, output = "linked" if relation == "linked" else DATA, rig.folder / f"{model}.onnx"
    devices.write_model(rig.folder / f"{data}-prototypes.onnx", count * known, output)
    records, answers = rig.records(data), 0
    with rig.broker(), rig.subject(GATEWAY, model) as subject, rig.client() as client:
        client.subscribe(["cps/+/status", "cps/+/alerts"])
        for step in range(steps):
            messages = devices.messages(records, count, range(step, step + 1))
            answers += rig.flood(subject, [(topic + "x" * (not known), each) for topic, each in messages], 0)
            client.sleep(0.01)
        client.sleep(6)
        heard, memory = client.receive(0), machine.memory_mb(subject.pid)
    status = next(json.loads(each.payload) for each in reversed(heard) if each.topic.endswith("status"))
    alerts = {json.loads(each.payload)["label"] for each in heard if each.topic.endswith("alerts")}
    figures = {
        "Devices": f"{count:,} {relation}",
        "Model, MB": f"{output.stat().st_size / 1e6:.1f}",
        "With their past": f"{status['counters']['streams']:,}",
        "Lost": count * steps - answers,
        "Peak MB": memory,
        "Alerts": ", ".join(sorted(alerts)) or "none",
    }
    heading(*figures)
    row(*figures.values())


def start_seconds(rig: Rig) -> float:
    with rig.broker(), rig.client() as client:
        client.subscribe(["cps/+/verdicts/#"])
        start = time.perf_counter()
        with rig.subject(GATEWAY, DATA):
            client.publish(devices.name(0), rig.records(DATA)[0])
            assert client.receive(60), "a record got no verdict"
            return time.perf_counter() - start


def idle_share(rig: Rig, seconds: float = 20) -> float:
    with rig.broker(), rig.subject(GATEWAY, DATA) as subject:
        before = machine.cpu_seconds(subject.pid)
        time.sleep(seconds)
        return (machine.cpu_seconds(subject.pid) - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("benchmark", choices=["known", "linked", "unknown", "idle"])
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--records", type=int, default=20, help="that each device sends; at most 1,000")
    args = parser.parse_args()
    rig = Rig(args.folder)
    if args.benchmark == "idle":
        print(f"Start to first verdict: {statistics.median(start_seconds(rig) for _ in range(5)):.2f} s")
        print(f"Idle: {idle_share(rig):.2%} of a core")
    else:
        serve(rig, args.devices, args.benchmark, args.records)


if __name__ == "__main__":
    main()
