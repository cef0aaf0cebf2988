"""Incidents in an operator's words."""

import math
from collections.abc import Sequence

from cps_edge.model.manifest import UNKNOWN
from cps_train.console.messages import Alert, Finding, Reason, SentCommand, Status

_LOST = "Records of that time were not judged."
_HEALTH = {
    "gateway-offline": (
        "Gateway is offline",
        "Its devices are not being watched. Check its power and network, then run "
        "systemctl status cps-edge on it.",
    ),
    "broker-lost": (
        "Console lost the broker",
        "No alert can reach this page meanwhile. Check the broker and the network.",
    ),
    "storage-failed": (
        "Console cannot store alerts",
        "Make room on its disk. Meanwhile it still notifies, and its pages are out of date.",
    ),
    "alerts-missed": (
        "Console may have missed alerts",
        "Incidents that began and ended meanwhile are missing here. The gateways' logs name them.",
    ),
    "source-silent": ("Device is silent", "It cannot be watched. Check its power and its connection."),
    "input-rejected": (
        "Device's data cannot be read",
        "It is not being watched. Check whether its firmware, tags or message format changed.",
    ),
    "new-source": ("Unknown device", "The model has never seen a device like it, so it is not watched."),
    "drift": (
        "Slow drift beyond what was learned",
        "This can be wear, a season or patient tampering. Check the instrument. If all is well, record a "
        "full cycle and update the model.",
    ),
    "no-input": ("Gateway hears nothing", "No device is being watched."),
    "many-sources": ("Too many devices have a problem", "Look for a shared cause, such as a switch."),
    "messages-dropped": ("Gateway lost messages", _LOST),
    "session-lost": ("Broker lost the gateway's messages", _LOST),
    "connection-lost": ("Gateway was cut off from the broker", ""),
    "publish-refused": ("Broker refuses the gateway's messages", "Alerts may not be arriving."),
    "reload-failed": ("Gateway refused a new model or config", ""),
    "duplicate-id": ("Two gateways share one name", ""),
    "time-went-back": ("A device's clock went back", "Its clock was set, or old records are being resent."),
    "no-context": (
        "Records are judged without their past",
        "Attacks that show only over time can be missed.",
    ),
    "several-streams": ("Two devices fit a model of one", ""),
    "evidence-failed": ("Gateway cannot save evidence", "Alerts go on as usual."),
    "incidents-lost": ("Gateway lost track of incidents in a crash", ""),
    "unguarded": (
        "Device has lost its witnesses",
        "The devices that vouch for these fields are away, so a false reading could pass. Check them first.",
    ),
    "new-field": ("Unknown field", "Check whether the device's firmware or tags changed."),
    "wrong-source": (
        "Message claims to be from another device",
        "Check who publishes on its topic, and whether the device was renamed.",
    ),
    "input-damaged": ("Device's messages are damaged", "Check its firmware and what passes its messages on."),
    "time-jumped": ("A device's clock jumped ahead", "Its clock was set, or its times are forged."),
    "clock-unset": ("Gateway's clock is not set", "Check its time server."),
    "bad-order": (
        "Gateway got an order that it does not trust",
        "If nobody of yours sent it, check who can write to the broker.",
    ),
    "order-failed": ("Gateway could not carry out an order", "It goes on as it did before."),
    "state-lost": ("Gateway could not read its saved state", "Check its disk."),
}
_PATTERNS = {
    "frozen": (
        "Frozen reading of {field}",
        "the instrument and its wiring. Read {field} on the spot, since the value shown may be stale.",
        "The reading stands still, as it never did in normal history. The plant may be moving unseen.",
    ),
    "replay": (
        "Replayed readings of {field}",
        "who publishes on this device's topic. Read {field} on the spot.",
        "The readings repeat earlier ones, which a real instrument does not do. They may hide something.",
    ),
    "false-reading": (
        "Likely false reading of {field}",
        "the instrument, against a local gauge. If the gauge agrees with it, the change is real.",
        "The reading disagrees with others that agree among themselves, as when an instrument is faulty "
        "or its messages are forged. A real change that only this instrument sees looks the same.",
    ),
    "process-change": (
        "Likely real change in {fields}",
        "the plant itself, for a leak, a blockage, or a valve or machine in the wrong state.",
        "The readings agree with each other, so the instruments are probably right: the plant has changed.",
    ),
    "setting-change": (
        "Unusual setting of {field}",
        "who changed {field}, and whether that was planned.",
        "A setpoint or parameter has a value that it did not have in normal history.",
    ),
    "unexpected-command": (
        "Unexpected command",
        "who sent the command, and what it has done to the plant.",
        "The command is new, or came when it never did in normal history.",
    ),
    "command-ignored": (
        "Command had no effect",
        "the actuator: whether it is stuck, without power or in manual.",
        "The usual response did not follow. The actuator did not move, or the command never reached it.",
    ),
    "flood": (
        "Flood of messages",
        "who publishes on this device's topic. The broker's log names its clients.",
        "Messages come far faster than they did in normal history.",
    ),
}
"""Each one's title, what to check first, and what it means."""
_UNCLEAR = (
    "Unusual {fields}",
    "whether work is going on there. Then compare {field} with a local gauge.",
    "The device is not behaving as it did when the model learned it. The cause can be an attack, "
    "a fault, or work that the model has not seen before.",
)
_OF_COMMANDS = ("command", "response")
"""Checks whose detail tells it all."""
_NAMED_FIELDS = 3


def title(alert: Alert) -> str:
    if alert.health:
        name = _HEALTH.get(alert.label, (alert.label,))[0]
        return f"{name}, and {len(alert.others):,} more like it" if alert.others else name
    if alert.label != UNKNOWN:
        return f"{'Attack' if alert.attack else 'Fault'}: {alert.label}"
    return _about_pattern(alert)[0]


def check_first(alert: Alert) -> str:
    return "" if alert.health else f"Check first: {_about_pattern(alert)[1]}"


def meaning(alert: Alert) -> str:
    if alert.health:
        return _HEALTH.get(alert.label, ("", ""))[1]
    if alert.label != UNKNOWN:
        return f"It looks like {alert.label}, which the model was taught to recognise."
    closest = f" Of the attacks that it was taught, the nearest is {alert.closest}." if alert.closest else ""
    return _about_pattern(alert)[2] + closest


def _about_pattern(alert: Alert) -> list[str]:
    own = [each.reason.field for _, each in findings(alert) if each.source == alert.source]
    fields = list(dict.fromkeys([*own[:1], *(each.field for each in alert.reasons)])) or alert.fields
    names = {"field": fields[0] if fields else "its values", "fields": listed(fields or ["behaviour"])}
    return [each.format_map(names) for each in _PATTERNS.get(alert.pattern or "", _UNCLEAR)]


def findings(alert: Alert) -> list[tuple[str, Finding]]:
    """The first, the worst and the latest, each under its name. One that is several of them comes once."""
    if not (found := alert.findings):
        return []
    named = {"first": found.first, "worst": found.worst, "latest": found.latest}
    names = {listed([name for name in named if named[name] == each]): each for each in named.values()}
    return [(name.capitalize(), each) for name, each in names.items()]


def command(sent: SentCommand) -> str:
    values = (
        f"{name} = {'nothing' if value is None else number(value)}" for name, value in sent.values.items()
    )
    return ", ".join(values)


def finding(reason: Reason) -> str:
    """What was seen, beside what should have been."""
    if reason.detail and reason.check in _OF_COMMANDS:
        return reason.detail
    if reason.value is None:
        return f"{reason.field} had no value."
    seen = f"{reason.field} was {number(reason.value)}"
    match reason.value, reason.expected or reason.normal:
        case float(value), (float(low), float(high)):
            span = _span(low, high, value)
            if not low <= value <= high:
                return f"{seen}, {'above' if value > high else 'below'} the expected {span}."
            return f"{seen}." if reason.detail else f"{seen}: in its range of {span}, but unusual just then."
        case str(), usual if usual:
            return f"{seen}; it is usually {listed([number(each or 0) for each in usual], 'or')}."
    return f"{seen}."


def elaboration(reason: Reason) -> str:
    """The gateway's own words, unless the finding has said as much."""
    said = reason.check in _OF_COMMANDS or (reason.check == "range" and reason.expected)
    return "" if said else reason.detail or ""


def summary(alert: Alert) -> str:
    """One line, for lists and notifications."""
    if worst := alert.findings and alert.findings.worst:
        reason, where = worst.reason, f"On {worst.source}, " * (worst.source != alert.source)
    elif alert.reasons:
        reason, where = alert.reasons[0], ""
    else:
        return alert.detail or ""
    return where + finding(reason) + f" {elaboration(reason)}".rstrip() * (not reason.expected)


def why_down(status: Status, state: str) -> str:
    if state == "silent":
        return "It has stopped reporting."
    return "Its connection to the broker was lost." if status.reason else "It was stopped."


def number(value: float | str) -> str:
    return str(value) if isinstance(value, str | bool) else f"{value:.9g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _span(low: float, high: float, value: float) -> str:
    """With no more digits than it takes to tell its ends from each other, and from the value."""
    gaps = [each for each in ((high - low) / 50, abs(value - low), abs(value - high)) if 0 < each < math.inf]
    if low == high or not gaps:
        return number(low)
    decimals = max(0, -math.floor(math.log10(min(gaps))))
    return f"{number(round(low, decimals) + 0)} to {number(round(high, decimals) + 0)}"


def listed(names: Sequence[str], last: str = "and") -> str:
    if len(names) > _NAMED_FIELDS:
        names = [*names[:_NAMED_FIELDS], f"{len(names) - _NAMED_FIELDS} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else names[0]
