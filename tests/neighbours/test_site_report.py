"""Simulated tampering on a site whose devices vouch for each other, and what the report says of that site."""

import dataclasses
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from bs4 import BeautifulSoup
from msgspec.structs import replace

from cps_edge.model.manifest import Coverage
from cps_edge.model.session import Model
from cps_train.evaluation.coverage import try_tampering, with_coverage
from cps_train.evaluation.tampering import Stretch
from cps_train.evaluation.trials import Trials
from cps_train.neighbours.site import with_links
from cps_train.report import write_report
from cps_train.report.coverage import covered
from cps_train.runs.folder import load_run
from tests.train.test_report import HOSTILE, made_up, text

WEATHER = "sensors/weather"


@pytest.fixture(scope="module")
def report(works):
    return BeautifulSoup((works / "run/report.html").read_text("utf-8"), "html.parser")


@pytest.fixture(scope="module")
def stored(works):
    return load_run(works / "run")


def source_of(kinds, field):
    return next(name for kind in kinds for name in kind.baselines if kind.fields[0].name == field)


def tried(stored, kinds, rows):
    """By source, the coverage under a model with these kinds."""
    model = Model(stored.frozen.described_as(*kinds).content)
    parts = [SimpleNamespace(model=model, index=n, kind=kinds[n], rows=own) for n, own in enumerate(rows)]
    return {each.source: each.coverage for each in try_tampering(parts)}


def test_a_forged_device_is_caught_only_thanks_to_its_witnesses(stored):
    kinds = stored.model.manifest.kinds
    tank = source_of(kinds, "level")
    (level,) = next(kind.baselines[tank].coverage for kind in kinds if tank in kind.baselines)
    rows = [each.test.of_sources([tank]) for each in stored.kinds]
    (alone,) = tried(stored, [with_links(kind, {}) for kind in kinds], rows)[tank]
    assert "device" in level.caught
    assert "device" in alone.missed
    assert level.passed < alone.passed / 3


def test_the_report_opens_with_the_weakest_field_and_what_would_help(report, stored):
    assert report.select("section")[0]["id"] == "weakest"
    rows = [text(each) for each in report.select("#weakest tr")[1:]]
    shares = [each.share for each in covered(stored.model.manifest.kinds).fields]
    assert len(rows) == 6
    assert shares == sorted(shares, reverse=True)
    weather, level = (next(each for each in rows if name in each) for name in (WEATHER, "tank level"))
    assert rows.index(weather) < rows.index(level)
    assert weather.endswith("A related measurement as a witness")


def test_the_report_shows_who_vouches_for_whom_and_who_stands_alone(report):
    head, *rows = report.select(".vouching tr")
    witnesses = [text(each) for each in head.select(".witness")]
    gauge = next(each for each in rows if "gauge" in text(each.th))
    marked = [name for name, cell in zip(witnesses, gauge.select("td"), strict=False) if text(cell)]
    assert any("tank" in each for each in marked)
    assert WEATHER not in witnesses
    assert f"temperature reading {WEATHER}" in text(report.select_one(".alone"))
    assert "gauge" not in text(report.select_one(".alone"))


def test_the_report_says_what_was_learned_of_commands(report):
    commands = text(report.select_one("#commands"))
    assert "cmd may be 0 or 1" in commands
    assert "Your rule: never cmd = 1 while level of" in commands
    assert "run of pump rises above 0.5 within" in commands
    assert "tank is from" in commands


def test_of_a_large_site_a_sample_is_tried_and_the_report_stays_small(stored, tmp_path):
    kinds = list(stored.model.manifest.kinds)
    at = next(at for at, kind in enumerate(kinds) if WEATHER in kind.baselines)
    names = (*HOSTILE[:2], *(f"mast{n}" for n in range(998)))
    baseline = replace(kinds[at].baselines[WEATHER], coverage=())
    kinds[at] = replace(kinds[at], baselines=dict.fromkeys(names, baseline))
    one = stored.kinds[at].test.take(slice(80))
    rows = [each.test.take(slice(0)) for each in stored.kinds]
    rows[at] = one.take(np.tile(np.arange(len(one)), len(names)))
    rows[at] = dataclasses.replace(
        rows[at], sources=np.arange(len(names)).repeat(len(one)), source_names=names
    )
    with mock.patch.object(Trials, "coverage", return_value=(Coverage("temperature"),)):
        found = tried(stored, kinds, rows)
    assert 20 < len(found) < 100

    kinds[at] = with_coverage(kinds[at], found)
    summary, kind = made_up(["normal"], [0], [0])
    manifest = replace(stored.model.manifest, kinds=tuple(kinds))
    write_report([(kind, summary)], summary.evaluation, (), tmp_path / "report.html", manifest)
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert "Not tried, because a large site is only sampled" in text(page.select_one("#weakest"))
    assert len(page.select(".vouching tr")) == 1 + len(kinds)
    assert "(1,000)" in text(page.select_one(".vouching"))
    assert HOSTILE[0] in page.select_one(".alone").text
    assert not page.select("script, [src=x]")


def test_a_forged_device_joins_on_without_a_jump_and_then_departs_from_the_truth():
    times = np.arange(1000.0)
    values = np.column_stack([np.sin(times / 40), 2 * np.sin(times / 40), times])
    stretch = Stretch(values, times, 500, 620, np.ones(3))
    forged = stretch.device(values.std(axis=0), np.ones(3, bool), np.array([False, False, True]))
    assert abs(np.diff(np.vstack([values[499], forged]), axis=0)[:, 0]).max() < 0.03
    assert abs(forged - stretch.true)[:, 0].mean() >= values[:, 0].std()
    assert np.allclose(forged[:, 1], 2 * forged[:, 0])
    assert np.allclose(forged[:, 2], stretch.true[:, 2])


def test_a_freeze_that_passes_only_at_a_round_number_counts_as_missed(stored):
    def blind_to_round_numbers(stretch, forged):
        rests = len(np.unique(forged)) == 1 and forged.item(0) == round(forged.item(0), 1)
        return [] if rests and forged.item(0) != stretch.freeze(0).item(0) else [(0.0, None)]

    rows = [each.test.of_sources([WEATHER]) for each in stored.kinds]
    with mock.patch.object(Trials, "alerts", lambda _, trials: [blind_to_round_numbers(*e) for e in trials]):
        (temperature,) = tried(stored, stored.model.manifest.kinds, rows)[WEATHER]
    assert temperature.missed == ("freeze",)
