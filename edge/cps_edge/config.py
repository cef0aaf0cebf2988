"""The gateway's one TOML config. docs/gateway.md describes each key."""

import socket
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from cps_edge.alerts.settings import AlertSettings
from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError
from cps_edge.input.plan import Plan
from cps_edge.input.settings import InputSettings
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import MAX_FILTERS, PREFIX, check_filter, check_name
from cps_edge.stored import read_toml

VERSION = 1
PATH_KEYS = ("model", "state_dir", "password_file", "ca_file", "cert_file", "key_file", "evidence", "trust")


class Config(BrokerSettings, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] = VERSION
    id: str = field(default_factory=socket.gethostname)
    model: str = "model.onnx"
    topics: Annotated[tuple[str, ...], Meta(max_length=MAX_FILTERS)] = ()
    prefix: str = PREFIX
    verdicts: Literal["all", "attacks"] = "all"
    status_seconds: Annotated[float, Meta(ge=0.1)] = 5
    state_dir: str | None = None
    trust: str | None = None
    memory_mb: Annotated[float, Meta(ge=100)] | None = None
    input: InputSettings = field(default_factory=InputSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    mute: tuple[Mute, ...] = ()

    def __post_init__(self) -> None:
        check_name("id", self.id)
        check_name("prefix", self.prefix)
        for each in self.topics:
            check_filter(each)

    def filters_for(self, plan: Plan | None) -> tuple[str, ...]:
        return self.topics or (plan.filters if plan else self.input.default_topics)

    def mutes_in_force(self) -> list[Mute]:
        return [mute for mute in self.mute if mute.in_force(time.time())]


def load_config(path: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """The file's settings, if there is a file, with `overrides` on top. Those nest as the file does."""
    table = _read(path) if path else {}
    for key, value in (overrides or {}).items():
        nested = isinstance(value, dict) and isinstance(table.get(key), dict)
        table[key] = table[key] | value if nested else value
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "there is no key").replace("`$.", "`")
        raise UserError(f"{path}: {problem}" if path else problem) from None


def _read(path: Path) -> dict[str, Any]:
    table = read_toml(path, VERSION)
    for part in (table, table.get("alerts")):
        if isinstance(part, dict):
            paths = {key: part[key] for key in PATH_KEYS if isinstance(part.get(key), str)}
            part.update({key: str(path.parent / value) for key, value in paths.items()})
    return table
