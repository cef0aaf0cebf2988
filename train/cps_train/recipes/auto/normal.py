"""A kind's model of normal behaviour: its checks, and a baseline for each source."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from cps_edge.arrays import Mask
from cps_edge.model.baselines import Baselines
from cps_edge.model.manifest import Baseline, Check
from cps_train.data.names import listing
from cps_train.data.rows import NORMAL
from cps_train.evaluation.streams import scores_of
from cps_train.evaluation.summary import Suspect
from cps_train.recipes.auto.baseline import SourceNormality
from cps_train.recipes.auto.expectations import Expectation, Prediction, columns_of
from cps_train.recipes.auto.table import Table

_ROLES = {
    "reading": "Readings",
    "state": "States",
    "setting": "Settings",
    "command": "Commands",
    "counter": "Counters, checked by their rate",
    "angle": "Angles, which wrap",
    "housekeeping": "Housekeeping, which raises no attack",
}


@dataclass(frozen=True)
class Normality:
    expectations: Sequence[Expectation] = ()
    default: SourceNormality = field(default_factory=SourceNormality)
    sources: Mapping[str, SourceNormality] = field(default_factory=dict)
    suspects: tuple[Suspect, ...] = ()

    def without(self, dropped: Collection[Expectation]) -> "Normality":
        return replace(self, expectations=[each for each in self.expectations if each not in dropped])

    def longest_predictions(self) -> set[Expectation]:
        """The quarter of the checks on a prediction that have the most terms."""
        terms = {e: len(e.subject.terms) for e in self.expectations if isinstance(e.subject, Prediction)}
        return set(sorted(terms, key=terms.__getitem__, reverse=True)[: math.ceil(len(terms) / 4)])

    def of(self, source: str | None) -> SourceNormality:
        return self.sources.get(source or "", self.default)

    def baseline(self, name: str | None, described: Baseline) -> Baseline:
        """`described`, with the limits of this source or, if it has none, of its kind."""
        own = self.of(name)
        limits = tuple(map(own.limits.get, self.expectations))
        return structs.replace(described, limits=limits, period=own.period, important=own.important)

    def failures(self, table: Table) -> Mask:
        """By row and check, as the gateway would score the table."""
        table.prepare(columns_of(self.expectations))
        default, described = table.baselines
        names = list(dict.fromkeys(name for name, _ in table.rows.by_stream()))
        own = ((name, self.baseline(name, described.get(name, default))) for name in names)
        checks = [Check(each.kind, each.fields) for each in self.expectations]
        baselines = Baselines(checks, table.watched, self.baseline(None, default), own, len(names))
        errors = np.full((len(table.rows), len(checks)), np.nan)
        for name, part in table.rows.by_stream():
            source = self.of(name)
            for index, each in enumerate(self.expectations):
                if each in source.limits:
                    errors[part, index] = each.errors(lambda column: table[column][part], source.numbers)  # noqa: B023
        failed = np.zeros(errors.shape, dtype=bool)
        for positions, scored in scores_of(table.rows, errors.__getitem__, baselines, table.plan):
            failed[positions] = scored.scores > 1
        return failed

    def within_budget(self, table: Table, share: float) -> tuple["Normality", Mask]:
        """Without the checks that buy least for their false alarms; and the rows that are still flagged.

        Checks never learn from attacks, so what they flag of the labelled ones shows their worth against new
        ones. Those on ranges and values stay, and the rest may flag this `share` of normal rows.
        """
        if not self.expectations:
            return self, np.zeros(len(table.rows), dtype=bool)
        failed, labels = self.failures(table), table.rows.labels
        optional = np.array([each.kind not in ("range", "values", "limit") for each in self.expectations])
        extra = failed.any(axis=1) & ~failed[:, ~optional].any(axis=1)
        weights = 1 / np.bincount(labels)[labels[extra]]  # Each class counts alike.
        normal, by_check, kept = labels[extra] == NORMAL, failed[extra], np.ones_like(optional)
        while weights[normal & by_check.any(axis=1)].sum() > share:
            # A row that several checks flag is shared among them.
            own = weights / np.maximum(by_check.sum(axis=1), 1)
            costs, gains = (own * normal) @ by_check, (own * ~normal) @ by_check
            worst = np.argmax(costs / (costs + gains + share))
            kept[worst] = by_check[:, worst] = False
        dropped = {each for each, keep in zip(self.expectations, kept, strict=True) if not keep}
        return self.without(dropped), np.count_nonzero(failed[:, kept], axis=1) > 0


def describe_normality(normality: Normality, table: Table) -> list[str]:
    checks, sources = normality.expectations, (normality.default, *normality.sources.values())

    def fields_with(*kinds: str) -> set[int]:
        return {each.fields[0] for each in checks if each.kind in kinds}

    def with_role(*roles: str) -> set[int]:
        return {index for index, each in enumerate(table.fields) if each.role in roles}

    wandering = {
        e.fields[0] for s in sources for e, own in s.limits.items() if own.wanders and e.kind == "range"
    }
    unchecked = set(range(len(table.fields))) - {each.fields[0] for each in checks if each.kind != "missing"}
    lists = {
        **{words: with_role(role) for role, words in _ROLES.items()},
        "Jobs that a timer starts, checked against the site's local time": fields_with("timer"),
        "These fields wander, so their limits follow them closely": wandering,
        "These fields keep to the time of day, so live records need the history's clock": fields_with(
            "schedule"
        ),
        "Counters, left out for want of a clock": unchecked & with_role("counter"),
        "Left out, being ignored or having too many words or no normal values": unchecked
        - with_role("counter", "housekeeping"),
    }
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in checks).items())
    return [
        f"The model of normal behaviour has {len(checks):,} checks ({kinds}).",
        *(
            f"{words}: {listing([table.fields[i].name for i in sorted(found)])}."
            for words, found in lists.items()
            if found
        ),
    ]
