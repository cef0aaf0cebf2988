"""Giving a site's kinds their links."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from joblib import Parallel, delayed
from msgspec.structs import replace

from cps_edge.input.clock import DAY
from cps_edge.model.manifest import Baseline, Check, Kind, Limits
from cps_train.neighbours.candidates import find_candidates
from cps_train.neighbours.links import Learned, learn_links
from cps_train.neighbours.series import Series

_SAFETY = 8
"""Links aim at so many times fewer false alerts than the budget, which the other checks draw on too."""


def learn_site(
    site: Mapping[str, Series], names: Collection[str], zone: str | None, alerts_a_day: float, seed: int
) -> dict[str, Learned]:
    """The links of these sources."""
    if len(site) < 2:
        return {}
    candidates, jobs = find_candidates(site, zone, seed), {}
    for name in names & site.keys():
        own = {field: candidates[name, field] for field in site[name].usable}
        if near := {other: site[other] for places in own.values() for other, _ in places}:
            risk = _SAFETY * len(site) * DAY / site[name].pace / max(alerts_a_day, 1e-6)
            jobs[name] = delayed(learn_links)(name, near | {name: site[name]}, own, zone, max(risk, 1000))
    return dict(zip(jobs, Parallel()(jobs.values()), strict=True))


def links_of(kind: Kind) -> dict[str, Learned]:
    """Those that it has."""
    found = {}
    for name, own in kind.baselines.items():
        checks = ((link, kind.checks[link.check], own.limits[link.check] or Limits()) for link in own.links)
        found[name] = Learned(
            own.witnesses, [(e.fields[0], e.kind, link, limits) for link, e, limits in checks]
        )
    return found


def with_links(kind: Kind, learned: Mapping[str, Learned]) -> Kind:
    """Sources share a check for their first link of one kind on a field, another for the second."""
    first = kind.graph_checks
    if not (first and kind.default.limits):
        return kind
    own = {name: learned[name] for name in kind.baselines if name in learned}
    keys = {name: _numbered([link[:2] for link in each.links]) for name, each in own.items()}
    columns = {
        key: at for at, key in enumerate(sorted({key for each in keys.values() for key in each}), first)
    }

    def linked(name: str | None, baseline: Baseline) -> Baseline:
        limits: list[Limits | None] = [*baseline.limits[:first], *[None] * len(columns)]
        links = []
        for key, (*_, link, own_limits) in (
            zip(keys[name], own[name].links, strict=True) if name in own else ()
        ):
            limits[columns[key]] = own_limits
            links.append(replace(link, check=columns[key]))
        witnesses = own[name].witnesses if name in own and links else ()
        return replace(baseline, limits=tuple(limits), links=tuple(links), witnesses=witnesses)

    return replace(
        kind,
        checks=(*kind.checks[:first], *(Check(check, (field,)) for field, check, _ in columns)),
        default=linked(None, kind.default),
        baselines={name: linked(name, each) for name, each in kind.baselines.items()},
    )


def _numbered(links: Sequence[tuple[int, str]]) -> list[tuple[int, str, int]]:
    counts = Counter[tuple[int, str]]()
    numbered = []
    for each in links:
        numbered.append((*each, counts[each]))
        counts[each] += 1
    return numbered
