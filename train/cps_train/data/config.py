"""The settings that say what a history's columns and labels mean. A preset is a shipped set of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cps_edge.errors import UserError, excerpt
from cps_edge.input.plan import Plan
from cps_edge.input.settings import InputSettings
from cps_edge.stored import read_toml
from cps_train.data.knowledge import Knowledge
from cps_train.data.rules import CommandRule
from cps_train.data.zones import all_zones

VERSION = 1
_PRESETS = Path(__file__).with_name("presets")
PRESETS = tuple(sorted(path.stem for path in _PRESETS.glob("*.toml")))

Label = str | int


class Settings(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class ClassRule(Settings, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    values: tuple[Label, ...] = ()
    """The labels in the file that mean this class, besides its name."""
    column: str | None = None
    """The rule holds only when this column is the label. The column is never a field."""
    family: str | None = None
    location: str | None = None
    technique: str | None = None


class LongLayout(Settings, frozen=True):
    """The columns of a history that has one row for each value."""

    tag: str
    value: str


class Config(Settings, frozen=True):
    """docs/data.md describes each setting."""

    version: Annotated[int, Meta(ge=1)] = 1

    label: str | None = None
    normal: tuple[Label, ...] = ()
    fallback_normal: Label | None = None
    fault: tuple[Label, ...] = ()
    unlabelled: tuple[Label, ...] = ()
    classes: tuple[ClassRule, ...] = ()
    costs: dict[str, dict[str, Annotated[float, Meta(ge=0, le=1e9)]]] = {}
    intervals: str | None = None

    time: str | Annotated[tuple[str, ...], Meta(min_length=2, max_length=6)] | None = None
    timezone: str | None = None
    source: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    columns: tuple[str, ...] = ()
    long: LongLayout | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    units: dict[str, str] = {}
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None

    input: InputSettings = InputSettings()
    plan: Plan | None = None
    """How logs are read. It is drawn from them, or comes from a model."""
    logs: tuple[str, ...] = ()
    """Those that it was drawn from."""

    fields: tuple[Knowledge, ...] = ()
    commands: tuple[CommandRule, ...] = ()
    recipe: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.timezone not in (None, "UTC") and self.timezone not in all_zones():
            raise UserError(f"{excerpt(self.timezone)} is no IANA time zone, such as Europe/Berlin or UTC")

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time or ()

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(name for name in (self.label, self.source, *self.time_columns) if name)

    def overlaid(self, other: "Config") -> "Config":
        """These settings, with those that `other` gives in their place."""
        return parse_config(self.as_data() | other.as_data())

    def as_data(self) -> dict[str, Any]:
        """The settings that are not at their defaults, as JSON would hold them."""
        given: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return {key: value for key, value in given.items() if value not in ([], {})}


def parse_config(settings: Mapping[str, Any], origin: str = "the settings") -> Config:
    try:
        return msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise UserError(f"{origin}: {error}. docs/data.md lists the settings.") from None


def read_config(path: Path) -> Config:
    config = parse_config(read_toml(path, VERSION), str(path))
    if config.intervals:
        return msgspec.structs.replace(config, intervals=str(path.parent / config.intervals))
    return config


def read_preset(name: str) -> Config:
    if name not in PRESETS:
        raise UserError(f"there is no preset {name!r}; choose one of {', '.join(PRESETS)}")
    return read_config(_PRESETS / f"{name}.toml")
