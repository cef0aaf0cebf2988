"""A detector for each of a site's kinds, in one model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cps_edge.errors import UserError
from cps_edge.model.manifest import Kind, Manifest
from cps_edge.model.session import Model
from cps_export.freeze import Frozen
from cps_train.data.config import Config
from cps_train.data.load import not_covered
from cps_train.data.names import listing
from cps_train.data.rows import Dataset, Rows
from cps_train.evaluation.assess import Evaluation, evaluate
from cps_train.runs.fit import Progress, Run, Settings, Share, check_size, fit_run, size_allowance
from cps_train.runs.whole_site import fit_whole_site

_BYTES_A_KIND = 50_000


@dataclass(frozen=True)
class StoredKind:
    """All that a run folder keeps of one kind."""

    frozen: Frozen
    train: Rows
    test: Rows
    """Both are samples. `test` is empty if the run trained on every row."""

    @property
    def kind(self) -> Kind:
        return self.frozen.kinds[0]


@dataclass(frozen=True)
class SiteRun:
    kept: Sequence[StoredKind]
    """The kinds that an update left as they were. They come first in the model."""
    runs: Sequence[Run]
    frozen: Frozen
    model: Model
    evaluation: Evaluation
    """Of all `runs` together."""
    warnings: tuple[str, ...]
    """What the model does not cover, one sentence each."""


def fit_site(
    datasets: Sequence[Dataset],
    settings: Sequence[Settings],
    progress: Progress = lambda _: None,
    *,
    kept: Sequence[StoredKind] = (),
    warnings: Sequence[str] = (),
    earlier: Manifest | None = None,
    config: Config | None = None,
) -> SiteRun:
    """Each data set has its own settings, all with the same budget.

    A kind that cannot be fitted is named, and fails the rest only if it was in the model before.
    """
    budget = settings[0].budget
    sources = [len(each.members or each.train.by_source()) for each in datasets]
    all_sources = sum(sources) + sum(len(each.kind.baselines) or 1 for each in kept)
    weights = [
        _BYTES_A_KIND + size_allowance(len(d.fields), n) for d, n in zip(datasets, sources, strict=True)
    ]
    spare = 1 - sum(len(each.frozen.content) for each in kept) / budget.max_size
    runs, failures = [], []
    for dataset, own, count, weight in zip(datasets, settings, sources, weights, strict=True):
        share = Share(count / all_sources, max(spare, 0) * weight / sum(weights))
        prefix = f"{dataset.name}: " if len(datasets) > 1 else ""
        try:
            runs.append(fit_run(dataset, own, partial(_prefixed, progress, prefix), share))
        except UserError as error:
            if len(datasets) == 1 or dataset.members is not None:
                raise UserError(f"{prefix}{error}") from None
            failures.append(not_covered(dataset.name, dataset.train.by_source(), error))
    if not runs:
        raise UserError(" ".join(["no kind of device could be fitted.", *failures]))
    config = config or Config(plan=datasets[0].plan)
    whole = fit_whole_site(runs, [each.frozen for each in kept], config, earlier, progress)
    runs = list(whole.runs)
    frozen = Frozen.joining([*(each.frozen for each in kept), *(each.frozen for each in runs)])
    if whole.plan:
        frozen = frozen.with_site(whole.plan, whole.commands)
    # A topic too sparse to be a source may have turned out to carry commands.
    commanded = tuple(f"Not covered by the model: {listing([each.topic])}," for each in whole.commands)
    warnings = [each for each in (*warnings, *failures) if not each.startswith(commanded)]
    model = runs[0].model if frozen is runs[0].frozen else frozen.verify()
    if not budget.grows:
        check_size(model, budget.max_size)
    evaluation = runs[0].summary.evaluation if len(runs) == 1 else evaluate([each.judged for each in runs])
    unlearned = [sentence for run in runs for sentence in _without_baselines(run)]
    return SiteRun(kept, runs, frozen, model, evaluation, (*warnings, *unlearned))


def _prefixed(progress: Progress, prefix: str, step: str) -> None:
    progress(prefix + step)


def without_sources(stored: StoredKind, names: Collection[str]) -> StoredKind:
    baselines = {name: each for name, each in stored.kind.baselines.items() if name not in names}
    return StoredKind(
        stored.frozen.described_as(replace(stored.kind, baselines=baselines)), stored.train, stored.test
    )


def _without_baselines(run: Run) -> list[str]:
    dataset, known = run.dataset, run.model.manifest.kind.baselines
    sources = dataset.train.by_source() | (dataset.test.by_source() if dataset.test else {})
    lacking = [name for name in sources if name not in known]
    if not lacking or dataset.members is not None or len(sources) == 1:
        return []
    return [
        f"Too little steady history for a baseline of their own, so judged by their kind's limits: "
        f"{listing(lacking)}."
    ]
