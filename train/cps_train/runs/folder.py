"""The run folder. docs/model-format.md lists its files."""

import heapq
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from cps_edge.errors import UserError
from cps_edge.input.recording import recording_line
from cps_edge.model.manifest import Kind
from cps_edge.model.session import Model
from cps_edge.stored import check_version
from cps_export.freeze import Frozen, Probes
from cps_train.data.names import listing
from cps_train.data.rows import Rows
from cps_train.data.sample import sample_rows
from cps_train.evaluation.judging import as_values
from cps_train.report import write_report
from cps_train.report.lessons import add_lessons
from cps_train.runs.fit import Run, Settings
from cps_train.runs.site import SiteRun, StoredKind

# Raise FORMAT whenever an older release would misread a new folder, and keep reading every earlier one.
FORMAT = 2
INDEX = "run.json"
GRAPH = "graph.onnx"
PROBES = "probes.npz"
SAMPLE = "sample.npz"
HELD_OUT = "held-out.jsonl"
REPORT = "report.html"

SAMPLE_ROWS = 250_000
SAMPLE_ROWS_A_SOURCE = 20_000
SAMPLE_CELLS = 5_000_000
HELD_OUT_LINES = 20_000
_ARRAYS = ("values", "labels", "times", "sources", "vouched")
_DRAFT = ".draft-"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


class _Index(Struct):
    cps_run: int
    model: str = ""


@dataclass(frozen=True)
class Stored:
    frozen: Frozen
    model: Model
    kinds: list[StoredKind]

    def settings(self, kind: Kind | None = None) -> Settings:
        """What to refit one of its kinds with, or to fit a new kind with.

        The budget is the site's, so the one given last holds; an update puts what it fitted last. A recipe
        suits one kind's data, and stays with that kind.
        """
        latest = Settings.of(self.kinds[-1].kind)
        return replace(Settings.of(kind), budget=latest.budget) if kind else latest


def check_destination(folder: Path) -> None:
    """Refuse, before the work is done, to write over anything but a run."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} cannot be written to; choose another folder with -o")
    if folder.is_dir() and all(path.name.startswith(_DRAFT) for path in folder.iterdir()):
        return
    if folder.exists():
        try:
            _read_index(folder)
        except UserError as error:
            raise UserError(f"{error}, so it is left alone; choose another folder with -o") from None


def next_folder(folder: Path) -> Path:
    """Where an update of this run goes: RUN-2, RUN-3 and so on."""
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    stem = re.sub(r"-\d{1,2}$", "", folder.name)
    return next(path for number in count(2) if not (path := folder.with_name(f"{stem}-{number}")).exists())


def save_run(run: SiteRun, folder: Path) -> None:
    _save(partial(_write_files, run), folder)


def save_taught(earlier: Path, model: Model, frozen: Frozen, folder: Path) -> None:
    """A run that differs from an earlier one only in its lessons."""

    def write(draft: Path) -> None:
        for name in (PROBES, SAMPLE, HELD_OUT, REPORT):
            if (earlier / name).exists():
                shutil.copyfile(earlier / name, draft / name)
        (draft / GRAPH).write_bytes(frozen.content)
        if (draft / REPORT).exists():
            add_lessons(draft / REPORT, model.manifest.lessons)
        index = msgspec.json.decode((earlier / INDEX).read_bytes()) | {"model": model.id}
        (draft / INDEX).write_bytes(msgspec.json.format(msgspec.json.encode(index), indent=1))

    _save(write, folder)


def _save(write: Callable[[Path], None], folder: Path) -> None:
    """Replace a run's own files, once all the new ones are written. Other files in the folder stay."""
    check_destination(folder)
    is_new = not folder.exists()
    for abandoned in folder.glob(f"{_DRAFT}*"):  # By a process that was killed outright.
        shutil.rmtree(abandoned, ignore_errors=True)
    # Not tempfile's: on Windows, files that were made in its folders stay closed to every other user.
    draft = folder / f"{_DRAFT}{os.getpid()}"
    try:
        draft.mkdir(parents=True)
        write(draft)
        _move_files(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # It goes only if it is empty.
                folder.rmdir()


def load_run(folder: Path) -> Stored:
    index = _read_index(folder)
    try:
        content = (folder / GRAPH).read_bytes()
        model = Model(content)
        kinds = model.manifest.kinds
        probes, samples = (
            _load_arrays(folder / name, len(kinds), index.cps_run) for name in (PROBES, SAMPLE)
        )
        frozen = Frozen(content, list(map(_unpack_probes, probes)))
        stored = [
            StoredKind(part, _unpack_rows(sample, "train", kind), _unpack_rows(sample, "test", kind))
            for part, sample, kind in zip(frozen.parts(), samples, kinds, strict=True)
        ]
    except (*_DAMAGE, UserError) as error:
        raise UserError(f"the run {folder} is damaged ({error}); fit again") from None
    if model.id != index.model:
        frozen.verify()
        raise UserError(f"{folder / GRAPH} is not the model that this run trained; fit again")
    return Stored(frozen, model, stored)


def _load_arrays(path: Path, kinds: int, version: int) -> list[dict[str, Any]]:
    """By kind. An array's name begins with its kind's position, except in format 1, which had one kind."""
    arrays: dict[str, dict[str, Any]] = {str(index): {} for index in range(kinds)}
    with np.load(path) as file:
        for key in file:
            kind, name = key.split("/", 1) if version > 1 else ("0", key)
            arrays[kind][name] = file[key]
    return list(arrays.values())


def _save_arrays(path: Path, kinds: Iterable[dict[str, Any]]) -> None:
    np.savez_compressed(
        path, **{f"{i}/{name}": each for i, own in enumerate(kinds) for name, each in own.items()}
    )


def _read_index(folder: Path) -> _Index:
    try:
        index = msgspec.json.decode((folder / INDEX).read_bytes(), type=_Index)
    except (OSError, msgspec.DecodeError):
        raise UserError(f"{folder} is not a folder that `cps-train fit` wrote") from None
    check_version(index.cps_run, FORMAT, folder)
    return index


def _write_files(site: SiteRun, folder: Path) -> None:
    kinds = [*site.kept, *map(_stored, site.runs)]
    (folder / GRAPH).write_bytes(site.frozen.content)
    _save_arrays(folder / PROBES, map(_pack_probes, site.frozen.probes))
    _save_arrays(folder / SAMPLE, (_pack_rows(e.train, "train") | _pack_rows(e.test, "test") for e in kinds))
    lines = heapq.merge(*map(_lines, site.runs), key=lambda line: line[0])
    (folder / HELD_OUT).write_bytes(b"".join(line for _, line in islice(lines, HELD_OUT_LINES)))
    summaries = [(run.model.manifest.kind, run.summary) for run in site.runs]
    unchanged = [name for each in site.kept for name in each.kind.baselines or [each.kind.name]]
    elsewhere = (
        f"Also in the model, unchanged, and described in the earlier run's report: {listing(unchanged)}."
    )
    write_report(
        summaries,
        site.evaluation,
        [*site.warnings, *[elsewhere] * bool(unchanged)],
        folder / REPORT,
        site.model.manifest,
    )
    add_lessons(folder / REPORT, site.model.manifest.lessons)
    index = {"cps_run": FORMAT, "model": site.model.id, "warnings": site.warnings}
    if len(summaries) == 1:
        index["summary"] = site.runs[0].summary
    else:
        index |= {"evaluation": site.evaluation, "kinds": {kind.name: each for kind, each in summaries}}
    (folder / INDEX).write_bytes(msgspec.json.format(msgspec.json.encode(index), indent=1))


def _stored(run: Run) -> StoredKind:
    dataset = run.dataset
    test = dataset.test or dataset.train.take(slice(0))
    # `update` must be able to learn any one source again.
    sources = len(run.model.manifest.kind.baselines)
    most = min(
        max(SAMPLE_ROWS, sources * SAMPLE_ROWS_A_SOURCE),
        max(1, sources) * SAMPLE_CELLS // len(dataset.fields),
    )
    known = test.take(test.labels < len(dataset.train.classes))
    return StoredKind(
        run.frozen, sample_rows(dataset.train, most, run.settings.seed), sample_rows(known, most // 3, 0)
    )


def _move_files(draft: Path, folder: Path) -> None:
    """All or none: a signal can come between two files, and Windows moves none that a program has open."""
    names = [path.name for path in draft.iterdir() if path.name != INDEX]
    earlier = draft / "earlier"
    earlier.mkdir()
    try:
        for name in names:
            if (folder / name).is_file():
                (folder / name).replace(earlier / name)
            (draft / name).replace(folder / name)
        (draft / INDEX).replace(folder / INDEX)
    finally:
        if (draft / INDEX).exists():
            for name in names:
                if (earlier / name).exists():
                    (earlier / name).replace(folder / name)
                elif not (draft / name).exists():
                    (folder / name).unlink()


def _pack_probes(own: dict[str, Probes]) -> dict[str, Any]:
    return {
        f"{kind}/{name}": matrix
        for kind, probes in own.items()
        for name, matrix in {"rows": probes.rows, **probes.outputs}.items()
    }


def _unpack_probes(arrays: dict[str, Any]) -> dict[str, Probes]:
    kinds: dict[str, dict[str, Any]] = {}
    for key, matrix in arrays.items():
        kind, name = key.split("/")
        kinds.setdefault(kind, {})[name] = matrix
    if not kinds:
        raise ValueError("it has no probe rows")
    return {kind: Probes(matrices.pop("rows"), matrices) for kind, matrices in kinds.items()}


def _pack_rows(rows: Rows, part: str) -> dict[str, Any]:
    arrays = {name: getattr(rows, name) for name in _ARRAYS} | {
        "source_names": np.array(rows.source_names, str)
    }
    return {f"{part}/{name}": array for name, array in arrays.items() if array is not None}


def _unpack_rows(arrays: dict[str, Any], part: str, kind: Kind) -> Rows:
    found = {name: arrays[f"{part}/{name}"] for name in _ARRAYS if f"{part}/{name}" in arrays}
    names = tuple(arrays[f"{part}/source_names"].tolist())
    return Rows(classes=kind.classes, source_names=names, **found)


def _lines(run: Run) -> Iterator[tuple[float, bytes]]:
    """The held-out rows as a recording, with their labels, to try a gateway with; and their times."""
    kind, rows = run.model.manifest.kind, (run.dataset.test or run.dataset.train.take(slice(0)))
    rows = rows.take(slice(HELD_OUT_LINES))
    for index, given in enumerate(as_values(kind.fields, rows.values)):
        values = {name: _plain(value) for name, value in given.items()}
        time = None if rows.times is None else float(rows.times[index])
        source = rows.source_names[rows.streams[index]] if rows.source_names else kind.name or None
        for name, value in ((kind.time_field, time), (kind.source_field, source)):
            if name and value is not None:
                values[name] = value
        if (label := run.dataset.config.get("label")) and rows.labels[index] >= 0:
            values[label] = rows.classes[rows.labels[index]].name
        yield time or index, recording_line(values, time, source, ref=None if "id" in values else index + 1)


def _plain(value: float | str | None) -> float | str | None:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
