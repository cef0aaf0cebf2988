"""Updating a run. New rows refit only the sources that they are about, and incidents become lessons."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cps_edge.errors import UserError
from cps_edge.model.manifest import Manifest
from cps_edge.model.session import Model
from cps_export.freeze import Frozen
from cps_train.data.config import Config
from cps_train.data.history import History
from cps_train.data.load import sort_by_kind, survey_kinds
from cps_train.data.logs import with_plan
from cps_train.data.names import unique_name
from cps_train.data.rows import NORMAL
from cps_train.evaluation.assess import Evaluation, evaluate
from cps_train.evaluation.judging import judge_site
from cps_train.runs.answers import FALSE, NEW_NORMAL
from cps_train.runs.fit import HOLDOUT, Progress, Settings
from cps_train.runs.folder import Stored, save_run, save_taught
from cps_train.runs.lessons import Review, Trial, forget, teach
from cps_train.runs.new_rows import NewRows
from cps_train.runs.site import SiteRun, fit_site, without_sources


@dataclass(frozen=True)
class Update:
    frozen: Frozen
    model: Model
    site: SiteRun | None
    """If anything was refitted."""
    comparison: tuple[Evaluation, Evaluation] | None
    """The old and the new model on the same held-out rows."""
    trials: list[Trial]

    def save(self, earlier: Path, folder: Path) -> None:
        if self.site:
            save_run(dataclasses.replace(self.site, frozen=self.frozen, model=self.model), folder)
        else:
            save_taught(earlier, self.model, self.frozen, folder)


def update_run(
    stored: Stored,
    data: Sequence[Path],
    reviews: Sequence[Review],
    config: Config,
    progress: Progress = lambda _: None,
    adjust: Callable[[Settings], Settings] = lambda settings: settings,
    forgotten: Collection[str] = (),
) -> Update:
    """`adjust` changes the settings that the run has for each kind. `forgotten` has ids of lessons."""
    site = comparison = None
    manifest = forget(stored.model.manifest, forgotten)
    frozen = stored.frozen.with_whole(manifest)
    if data:
        parts = zip(stored.kinds, frozen.parts(), strict=True)
        kinds = [dataclasses.replace(kind, frozen=part) for kind, part in parts]
        site, comparison = _refit(
            Stored(frozen, Model(frozen.content), kinds), data, config, progress, adjust
        )
        frozen = site.frozen.with_whole(_with_lessons(site, manifest))
    if reviews:
        progress("learning from the incidents")
    frozen, trials = teach(frozen, reviews, config)
    model = frozen.verify()
    return Update(frozen, model, site, comparison or _on_attacks(stored, model, trials), trials)


def _with_lessons(site: SiteRun, earlier: Manifest) -> Manifest:
    """What has been learned afresh can no longer be moved back."""
    manifest = site.model.manifest
    kept = {(each.kind.name, name) for each in site.kept for name in each.kind.baselines or [None]}
    topics = {each.topic for each in manifest.commands if each in earlier.commands}
    lessons = (
        replace(
            lesson,
            baselines=tuple(each for each in lesson.baselines if (each.kind, each.source) in kept),
            commands=tuple(each for each in lesson.commands if each.topic in topics),
        )
        for lesson in earlier.lessons
    )
    return replace(manifest, lessons=tuple(e for e in lessons if e.cue or e.baselines or e.commands))


def _on_attacks(
    stored: Stored, model: Model, trials: Sequence[Trial]
) -> tuple[Evaluation, Evaluation] | None:
    """A quiet lesson may hide attacks that the history has examples of. A new normal outdates those rows."""
    answers = {each.lesson.answer for each in trials if each.lesson}
    parts = [(at, each.test) for at, each in enumerate(stored.kinds) if (each.test.labels > NORMAL).any()]
    if (
        not parts
        or FALSE not in answers
        or NEW_NORMAL in answers
        or model.manifest.kinds != stored.model.manifest.kinds
    ):
        return None
    return evaluate(judge_site(stored.model, parts)), evaluate(judge_site(model, parts))


def _refit(
    stored: Stored,
    data: Sequence[Path],
    config: Config,
    progress: Progress,
    adjust: Callable[[Settings], Settings],
) -> tuple[SiteRun, tuple[Evaluation, Evaluation] | None]:
    seed = stored.settings().seed
    config, findings = with_plan(data, replace(config, plan=stored.model.manifest.plan))
    gathered, strangers = _gather(stored, data, config, seed)
    names = [each.kind.name for each in stored.kinds]
    kept, datasets, settings = [], {}, []
    for old, own in zip(stored.kinds, gathered, strict=True):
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
    for (own, dataset), run in zip(datasets.items(), site.runs, strict=False):
        if judged := own.score_old_model(dataset):
            before.append(judged)
            after.append(run.judged)
    return site, (evaluate(before), evaluate(after)) if before else None


def _gather(
    stored: Stored, data: Sequence[Path], config: Config, seed: int
) -> tuple[list[NewRows], list[History]]:
    """What each kind is to learn, and the histories of devices that are of no known kind."""
    manifest, strangers = stored.model.manifest, []
    gathered = [NewRows(each, config) for each in stored.kinds]
    for kind, history in sort_by_kind(data, manifest, config, manifest.kinds[0].classes[0].name):
        if kind is None:
            strangers.append(history)
        else:
            gathered[kind].add_history(history, HOLDOUT, seed)
    return gathered, strangers
