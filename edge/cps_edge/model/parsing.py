"""Reading a manifest of any format."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from cps_edge.errors import UserError
from cps_edge.model.format_1 import as_site
from cps_edge.model.manifest import FORMAT, Manifest
from cps_edge.stored import check_version


class _Versioned(Struct):
    format: Annotated[int, Meta(ge=1)]


def parse_manifest(text: str | bytes | memoryview) -> Manifest:
    with reading_manifest():
        if _format(text) == 1:
            return msgspec.convert(as_site(msgspec.json.decode(text)), Manifest)
        return msgspec.json.decode(text, type=Manifest)


def parse_outline(text: memoryview) -> tuple[Manifest, list[dict[str, Raw]]]:
    """The manifest without its baselines, and each kind's baselines as JSON.

    As Python objects, those of a large site would take more memory than the rest of the gateway.
    """
    with reading_manifest():
        if _format(text) == 1:
            return parse_manifest(text), [{}]
        outer = msgspec.json.decode(text, type=dict[str, Raw])
        kinds = msgspec.json.decode(outer.pop("kinds", b"[]"), type=list[dict[str, Raw]])
        baselines = [msgspec.json.decode(each.pop("baselines", b"{}"), type=dict[str, Raw]) for each in kinds]
        return parse_manifest(msgspec.json.encode({**outer, "kinds": kinds})), baselines


@contextmanager
def reading_manifest() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UserError(f"its manifest is damaged ({error}); export the model again") from None


def _format(text: str | bytes | memoryview) -> int:
    found = msgspec.json.decode(text, type=_Versioned).format
    check_version(found, FORMAT, "it")
    return found
