"""However a stream is cut into batches, the same is published. The site is the demo's simulated one."""

import random
from itertools import pairwise

import pytest

from cps_edge.model.session import Model
from cps_train.demo.site import ATTACKS, Event
from tests.edge.monitor.rig import Rig
from tests.site import DAY, HOUR, LIVE, later


def untidy(seed):
    """Attacks, outages, bad clocks, rejections, junk, and devices that come, go and change their kind."""
    generator = random.Random(seed)
    events = [Event(*attack, LIVE + generator.uniform(0, 3 * HOUR), 900) for attack in ATTACKS]
    away, ahead, recent = {}, {}, []
    for sample in later(4, *events):
        at, source, luck = sample.time - LIVE, sample.source, generator.random()
        payload = {"timestamp": sample.time + ahead.get(source, 0), **sample.readings}
        if luck < 0.004:
            away[source] = at + generator.choice([200, 2000])
        elif luck < 0.008:
            ahead[source] = generator.choice([-DAY, 0, DAY])
        elif luck < 0.02:
            payload[generator.choice(list(payload))] = None
        elif luck < 0.03 and recent:
            yield at, *generator.choice(recent[-30:])
        elif luck < 0.15:
            stray = f"sensors/new{int(at / 900) + generator.randrange(5)}"
            yield at, stray, generator.choice([payload, payload, payload, {"rpm": 1}, b"{"])
        if at > away.get(source, 0):
            recent.append((source, payload))
            yield at, source, payload


@pytest.mark.parametrize(("seed", "spares"), [(0, 10_000), (1, 3), (2, 3)])
def test_how_a_stream_is_cut_changes_no_verdict_and_no_alert(site_model, seed, spares):
    model, stream, generator = Model.load(site_model), list(untidy(seed)), random.Random(seed)

    def published(cuts):
        rig = Rig(model, {"input": {"limits": {"sources": spares}}}, wall=LIVE)
        alerts = [each for a, b in pairwise([0, *cuts, None]) for each in rig.play(stream[a:b])]
        for each in alerts:
            each.incident = "" if each.health else each.incident  # Those are drawn at random.
        return rig.verdicts, alerts, rig.status(), rig.monitor.counters()

    whole = published([])
    for count in (10, len(stream) // 8):
        for mine, theirs in zip(
            published(sorted(generator.sample(range(len(stream)), count))), whole, strict=True
        ):
            assert mine == theirs
    labels = {each.label for each in whole[1]}
    assert {"unknown", "source-silent", "new-source"} <= labels
    assert ("many-sources" in labels) == (spares == 3)
