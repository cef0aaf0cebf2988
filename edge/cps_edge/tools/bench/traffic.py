"""Messages to measure with."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, cycle, islice
from pathlib import Path
from typing import Any

import msgspec

from cps_edge.errors import UserError
from cps_edge.input.log import LogReader, open_lines
from cps_edge.input.recording import REF_KEY, SOURCE_KEY, read_recording, record_line
from cps_edge.input.settings import InputSettings, Mapping
from cps_edge.model.manifest import METADATA_KEY, Field, Manifest
from cps_edge.model.metadata import split_metadata, with_metadata
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline

Values = dict[str, Any]
_MOST_RECORDS = 5_000


def input_settings(manifest: Manifest) -> InputSettings:
    """All sources share one topic here, so each payload has to name its own."""
    named = any(kind.baselines for kind in manifest.kinds)
    return InputSettings(mapping=(Mapping(source=(f"{{{SOURCE_KEY}}}", "{topic}")),) if named else ())


def without_plan(content: bytes) -> bytes:
    """A model file that takes its sources on any topic. A plan would tie them to the plant's own."""
    graph, metadata = split_metadata(content)
    manifest = msgspec.json.decode(metadata[METADATA_KEY], type=dict[str, msgspec.Raw])
    manifest.pop("plan", None)
    return with_metadata(graph, METADATA_KEY, msgspec.json.encode(manifest))


def recorded(path: Path, model: Model) -> list[bytes]:
    is_log, batches = open_lines(path)
    lines = _rows_of_log(path, batches, model) if is_log else chain.from_iterable(batches)
    records = [_without_id(values) for _, values in islice(read_recording(lines), _MOST_RECORDS)]
    if not records:
        raise UserError(f"{path} holds no record")
    return records


def made_up(manifest: Manifest) -> list[bytes]:
    """The model's self-test rows, as far as they lie in the range of normal history."""
    records = [
        {field.name: _plausible(field, value) for field, value in zip(fields, row, strict=False)}
        | ({SOURCE_KEY: name} if name else {})
        for kind in manifest.kinds
        for name, baseline in (kind.baselines or {"": kind.default}).items()
        for fields in [kind.fields_of(baseline)[: len(kind.fields)]]
        for row in kind.selftest.rows
    ]
    return [_without_id(values) for values in records]


def numbered(records: Sequence[bytes]) -> Iterator[bytes]:
    """The records over and over, each time with a new id."""
    for number, record in zip(count(), cycle(records)):
        yield b'{"id":%d,%s' % (number, record[1:])


def _rows_of_log(path: Path, batches: Iterable[list[bytes]], model: Model) -> Iterator[bytes]:
    """Those that the model can judge. A log also holds commands, and topics that are no telemetry."""
    pipeline = Pipeline(InputSettings(), model)
    messages = chain.from_iterable(LogReader().batches(path, batches))
    results = pipeline.process(list(islice(messages, _MOST_RECORDS)), math.inf)
    judged = (each.record for each in results if each.judgement and not each.error)
    return (record_line(each) for each in judged if not each.partial)


def _without_id(values: Values) -> bytes:
    return msgspec.json.encode({key: value for key, value in values.items() if key != REF_KEY})


def _plausible(field: Field, value: float | None) -> float | str | None:
    if value is None and not field.required:
        return None
    if field.vocabulary is not None:
        known = value is not None and 0 <= value < len(field.vocabulary)
        return field.vocabulary[int(value or 0) if known else 0]
    low = -math.inf if field.low is None else field.low
    high = math.inf if field.high is None else field.high
    return value if value is not None and low <= value <= high else field.typical or 0.0
