"""Detections that the operator expects for a while, as during maintenance."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from cps_edge.errors import UserError
from cps_edge.input.clock import CLOCK_IS_SET
from cps_edge.input.plan import stem
from cps_edge.model.manifest import UNKNOWN, Manifest

LONGEST_REASON = 200


class Mute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mute covers what matches all of the parts that it gives."""

    source: str | None = None
    label: str | None = None
    field: str | None = None
    until: Annotated[datetime, Meta(tz=True)]
    reason: Annotated[str, Meta(max_length=LONGEST_REASON)] | None = None

    def __post_init__(self) -> None:
        if self.source is None and self.label is None and self.field is None:
            raise ValueError("a mute needs a source, a label or a field")

    def __str__(self) -> str:
        what = " ".join(filter(None, (self.source, self.field, self.label)))
        return f"{what} until {self.until.isoformat()}" + (f" ({self.reason})" if self.reason else "")

    def in_force(self, now: float) -> bool:
        """`now` is the gateway's time. A record's own could be forged to fall inside an old mute."""
        return CLOCK_IS_SET < now < self.until.timestamp()

    def covers(self, source: str, label: str) -> bool:
        return self.source in (None, source, stem(source)) and self.label in (None, label)

    def check_against(self, manifest: Manifest) -> None:
        labels = dict.fromkeys(
            [*(each.name for kind in manifest.kinds for each in kind.classes[1:]), UNKNOWN]
        )
        labels |= dict.fromkeys(each.name for each in manifest.lessons if each.name)
        fields = dict.fromkeys(field.name for kind in manifest.kinds for field in kind.watched)
        fields |= dict.fromkeys(name for topic in manifest.commands for name in topic.fields)
        for part, name, known in (("label", self.label, labels), ("field", self.field, fields)):
            if name is not None and name not in known:
                raise UserError(f"a mute names the {part} {name!r}; the model has {', '.join(known)}")
