"""From files to the rows that a recipe trains on, or that a model is scored on or taught."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from cps_edge.errors import UserError
from cps_edge.input.recording import SOURCE_KEY
from cps_edge.model.manifest import Field, Kind, Manifest
from cps_edge.routing import Router
from cps_train.data.config import Config, parse_config
from cps_train.data.encoding import columns_for, encode_rows, with_new_words
from cps_train.data.formats import read_table
from cps_train.data.history import History, Paths, arrange, join_tables
from cps_train.data.intervals import check_intervals
from cps_train.data.kinds import (
    Files,
    by_fields,
    columns_of,
    fields_by_source,
    group_files,
    kind_name,
    narrowed,
    of_sources,
    read_kinds,
)
from cps_train.data.knowledge import commanded, informed, require_all_used
from cps_train.data.labels import read_labels
from cps_train.data.leaks import label_objection
from cps_train.data.logs import with_plan
from cps_train.data.matching import arrange_matching
from cps_train.data.names import find_column, listing
from cps_train.data.rows import UNLABELLED, Dataset, Rows
from cps_train.data.survey import Survey, survey

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    surveys: list[Survey]
    """One for each kind."""
    warnings: list[str]
    """Which sources are in none of them, and why."""
    config: Config
    """With the plan, if there were logs."""

    @property
    def datasets(self) -> list[Dataset]:
        for each in self.surveys:
            if each.objection:
                raise UserError(each.objection)
        return [each.dataset for each in self.surveys]


def load_site(
    paths: Paths, config: Config, *, test: Paths = (), holdout: float = 0.25, seed: int = 0
) -> Site:
    config, findings = with_plan(paths, config)
    site = survey_kinds(read_kinds(paths, config), config, test=test, holdout=holdout, seed=seed)
    return Site(site.surveys, [*findings, *site.warnings], config)


def survey_kinds(
    histories: list[History],
    config: Config,
    *,
    test: Paths = (),
    holdout: float,
    seed: int,
    taken: Collection[str] = (),
) -> Site:
    """It empties `histories`, whose text is larger than everything that is still to come."""
    site, alone = Site([], [], config), len(histories) == 1 and not taken
    sources = [set(each.sources()[1]) for each in histories]
    tests = group_files(test, config) if not alone else [read_files(test, config)] if test else []
    for own in sources:
        history = histories.pop(0)
        names = [*taken, *(each.dataset.name for each in site.surveys)]
        name = kind_name(history, names) if own or not alone else ""
        files = max(tests, key=lambda each: _fit(each, history.table.columns), default=None)
        others = set[str]().union(*sources) - own
        try:
            found = survey(history, test=files, others=others, holdout=holdout, seed=seed)
        except UserError as error:
            if alone:
                raise
            site.warnings.append(not_covered(name, own, error))
        else:
            dataset = informed(replace(found.dataset, name=name), config.fields)
            site.surveys.append(replace(found, dataset=dataset))
    if not (site.surveys or taken):
        raise UserError(" ".join(["no kind of device could be read.", *site.warnings]))
    if not taken:
        of_readings = (each for each in config.fields if not any(commanded(each, config.plan)))
        require_all_used([each.dataset for each in site.surveys], of_readings)
    return site


def not_covered(kind: str, sources: Iterable[str], why: UserError) -> str:
    names = [each or kind for each in sorted(sources)] or [kind]
    return f"Not covered by the model: {listing(names)}, since {why}."


def load_dataset(
    paths: Paths, config: Config, *, test: Paths = (), holdout: float = 0.25, seed: int = 0
) -> Dataset:
    """All rows as one kind."""
    config = with_plan(paths, config)[0]
    histories = [arrange(join_tables(read_files(paths, config), config), config)]
    return survey_kinds(histories, config, test=test, holdout=holdout, seed=seed).datasets[0]


def stored_config(kind: Kind) -> Config:
    """How the kind's own history was read. A model that names no zone read its times as UTC."""
    return parse_config({"timezone": "UTC"} | kind.provenance.config, "the model's settings")


def sort_by_kind(
    paths: Paths, manifest: Manifest, config: Config, absent_label: str
) -> Iterator[tuple[int | None, History]]:
    """Further files' rows by the kind that the gateway would judge them as; None for those of no kind."""
    router, kinds = Router(manifest), manifest.kinds
    alone = len(kinds) == 1
    reading = stored_config(kinds[0]).overlaid(config) if alone else config
    groups = [read_files(paths, reading)] if alone else group_files(paths, reading)
    for files in groups:
        likeliest = max(kinds, key=lambda kind: _fit(files, [field.name for field in kind.fields]))
        given = narrowed(config, columns_of(files), columns_of(*groups))
        history = arrange_matching(files, likeliest.fields, stored_config(likeliest), given, absent_label)
        check_intervals(history.config, history.times)
        for finding in history.findings:
            log.info("%s", finding)
        members: dict[int | None, list[str]] = {}
        spelling = {find_column(name, history.table.columns): name for name in chain(*router.fields)}
        for source, columns in fields_by_source(history).items():
            kind = router.kind_of(source, [spelling.get(name, name) for name in columns])
            # With one kind and no names to go by, what a file lacks is a mistake, and is named later.
            kind = 0 if alone and not (router.known and source) else kind
            members.setdefault(kind, []).append(source)
        for kind, sources in members.items():
            own = of_sources(history, sources)
            yield from ((kind, each) for each in (by_fields(own) if kind is None else [own]))


def rows_to_score(history: History, kind: Kind, config: Config) -> Rows:
    """Those without a label are UNLABELLED, and missing values stay as NaN."""
    rows = encode_rows(history, kind.fields, *read_labels(history, kind.classes, UNLABELLED))
    return _grouped_as_trained(rows, kind, config)


def rows_to_learn(history: History, kind: Kind, config: Config) -> tuple[tuple[Field, ...], Rows]:
    """New words and classes are appended, and a file with no labels is normal."""
    if objection := label_objection(history, list(history.table.columns)):
        raise UserError(objection)
    fields = tuple(map(with_new_words, kind.fields, columns_for(kind.fields, history)))
    rows = encode_rows(history, fields, *read_labels(history, kind.classes))
    return fields, _grouped_as_trained(rows, kind, config)


def load_rows(paths: Paths, kind: Kind, config: Config) -> Rows:
    """Rows to score one kind on."""
    stored = stored_config(kind)
    history = arrange_matching(read_files(paths, stored.overlaid(config)), kind.fields, stored, config, "")
    check_intervals(history.config, history.times)
    return rows_to_score(history, kind, config)


def read_files(paths: Paths, config: Config) -> Files:
    return {path: read_table(path, config) for path in map(Path, paths)}


def _fit(files: Files, names: Collection[str]) -> float:
    """The share of these names that are the files' columns."""
    columns = columns_of(files)
    return sum(find_column(name, columns) is not None for name in names) / len(names)


def _grouped_as_trained(rows: Rows, kind: Kind, config: Config) -> Rows:
    """A recording names its sources, though the model may know only one stream."""
    if kind.source_field or config.source:
        return rows
    if kind.context and len(rows.source_names) > 1:
        raise UserError(
            f"the model knows one stream, and the recording has the sources {listing(rows.source_names)}. "
            f"Give --drop {SOURCE_KEY} if together they are that stream, "
            f"or --source {SOURCE_KEY} if each is a device."
        )
    return replace(rows, sources=None, source_names=())
