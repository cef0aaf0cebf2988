"""Which of the site's devices are being watched, and why the rest are not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cps_edge.input.plan import stem
from cps_edge.model.manifest import UNKNOWN
from cps_train.console.gateways import Gateway, State
from cps_train.console.messages import Device, Mute

WATCHED = "watched"
_STATES = {
    "ok": WATCHED,
    "waiting": "not heard",
    "silent": "silent",
    "rejected": "unreadable",
    "no-kind": "unknown to the model",
}


@dataclass(frozen=True)
class Coverage:
    states: Counter[str]
    """How many devices are in each of the states that `device_state` gives."""
    unguarded: int
    """How many have a field whose witnesses are away."""

    @property
    def whole(self) -> bool:
        return self.states.keys() == {WATCHED}

    def __str__(self) -> str:
        others = ", ".join(f"{n:,} {state}" for state, n in self.states.most_common() if state != WATCHED)
        return f"{self.states[WATCHED]:,} of {self.states.total():,} watched" + f": {others}" * bool(others)


def coverage(gateways: Sequence[tuple[Gateway, State]]) -> Coverage:
    """A device on two gateways counts once. A gateway on trial does not stand in for a live one."""
    listed: dict[str, str] = {}
    unlisted: Counter[str] = Counter()
    unguarded = set()
    for on_trial in (True, False):
        found: dict[str, str] = {}
        for gateway, state in gateways:
            if gateway.status.shadow == on_trial:
                for name, device in gateway.status.sources.items():
                    if found.get(name) != WATCHED:
                        found[name] = device_state(gateway, state, name, device)
                    if device.unguarded and state == "online":
                        unguarded.add(name)
                unlisted += _unlisted(gateway, state)
        listed |= found
    return Coverage(Counter(listed.values()) + unlisted, len(unguarded))


def device_state(gateway: Gateway, state: State, name: str, device: Device) -> str:
    """In words that can follow a number."""
    if state != "online":
        return "not known" if state == "unknown" else "without a gateway"
    mutes = [each for each in gateway.status.mutes if each.source in (None, name, stem(name))]
    if any(map(_mutes_all, mutes)):
        return "muted"
    return "partly muted" if mutes and device.state == "ok" else _STATES.get(device.state, device.state)


def _mutes_all(mute: Mute) -> bool:
    return mute.field is None and mute.label in (None, UNKNOWN)


def _unlisted(gateway: Gateway, state: State) -> Counter[str]:
    """A large site's status lists the devices with a problem first, so after a sound one all are sound."""
    status = gateway.status
    if (count := status.watched_sources - len(status.sources)) <= 0:
        return Counter()
    if state == "online" and not any(each.state == "ok" for each in status.sources.values()):
        return Counter({"not listed": count})
    named = {each.source for each in status.mutes if each.source}
    muted = sorted(named - {*status.sources, *map(stem, status.sources)})[:count]
    found = Counter(device_state(gateway, state, name, Device("ok")) for name in muted)
    return found + Counter({device_state(gateway, state, "", Device("ok")): count - len(muted)})
