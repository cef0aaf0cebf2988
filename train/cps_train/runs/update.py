"""Teaching a run new rows. Only the sources that they are about get a new detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cps_edge.errors import UserError
from cps_train.data.config import Config
from cps_train.data.history import History
from cps_train.data.load import sort_by_kind, survey_kinds
from cps_train.data.logs import with_plan
from cps_train.data.names import listing, unique_name
from cps_train.evaluation.assess import Evaluation, evaluate
from cps_train.runs.fit import HOLDOUT, Progress, Settings
from cps_train.runs.folder import Stored
from cps_train.runs.lessons import Lessons, Review
from cps_train.runs.site import SiteRun, fit_site, without_sources


@dataclass(frozen=True)
class Update:
    site: SiteRun
    comparison: tuple[Evaluation, Evaluation] | None
    """The old and the new model on the same held-out rows."""
    still_flagged: dict[Path, int]
    """For each incident called false, the rows that the new model flags all the same."""


def update_run(
    stored: Stored,
    data: Sequence[Path],
    reviews: Sequence[Review],
    config: Config,
    progress: Progress = lambda _: None,
    adjust: Callable[[Settings], Settings] = lambda settings: settings,
) -> Update:
    """`adjust` changes the settings that the run has for each kind."""
    seed = stored.settings().seed
    config, findings = with_plan(data, replace(config, plan=stored.model.manifest.plan))
    lessons, strangers = _gather(stored, data, reviews, config, seed)
    names = [each.kind.name for each in stored.kinds]
    kept, datasets, settings = [], {}, []
    for old, own in zip(stored.kinds, lessons, strict=True):
        stays = not own.taught or bool(old.kind.baselines.keys() - own.taught)
        if stays:
            kept.append(without_sources(old, own.taught))
        if own.taught:
            names.append(unique_name(old.kind.name, names) if stays else old.kind.name)
            datasets[own] = own.dataset(names[-1])
            settings.append(adjust(stored.settings(old.kind)))
    new = survey_kinds(strangers, config, holdout=HOLDOUT, seed=seed, taken=names)
    settings += [adjust(stored.settings()) for _ in new.surveys]
    if not (datasets or new.surveys):
        raise UserError(" ".join(["there are no new rows to learn from.", *new.warnings]))
    fitted, warnings = [*datasets.values(), *new.datasets], [*findings, *new.warnings]
    site = fit_site(
        fitted, settings, progress, kept=kept, warnings=warnings, earlier=stored.model.manifest, config=config
    )

    before, after = [], []
    still_flagged: dict[Path, int] = {}
    for (own, dataset), run in zip(datasets.items(), site.runs, strict=False):
        still_flagged |= own.still_flagged(run.model)
        if judged := own.score_old_model(dataset):
            before.append(judged)
            after.append(run.judged)
    return Update(site, (evaluate(before), evaluate(after)) if before else None, still_flagged)


def _gather(
    stored: Stored, data: Sequence[Path], reviews: Sequence[Review], config: Config, seed: int
) -> tuple[list[Lessons], list[History]]:
    """What each kind is to learn, and the histories of devices that are of no known kind."""
    manifest, strangers = stored.model.manifest, []
    lessons = [Lessons(each, config) for each in stored.kinds]
    normal = manifest.kinds[0].classes[0].name
    for kind, history in sort_by_kind(data, manifest, config, normal) if data else ():
        if kind is None:
            strangers.append(history)
        else:
            lessons[kind].add_history(history, HOLDOUT, seed)
    for review in reviews:
        for kind, history in sort_by_kind([review.path], manifest, config, normal):
            if kind is None:
                raise UserError(
                    f"{review.path} is of no device that the run knows: {listing(history.sources()[1])}"
                )
            lessons[kind].add_incident(history, review)
    return lessons, strangers
