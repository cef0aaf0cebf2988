import base64
import os
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup
from msgspec.structs import replace

from cps_edge.model.manifest import Baseline, Check, Class, Coverage, Field, Kind, Limits, Provenance
from cps_train.evaluation.alerting import Alarm, Attack, IncidentFigures
from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.charts import Bars, Branch, Curve, Tree
from cps_train.evaluation.figures import measure
from cps_train.evaluation.summary import Summary, Suspect
from cps_train.report import words, write_report

HOSTILE = ["<script>alert(1)</script>", '"><img src=x>', r"$\frac{a$ & {{ 7 * 7 }}", "Débit/压力\x01"]
START = 1.7e9


def made_up(names, truth, predicted, *, clock=True, **changes):
    """A summary and manifest for these labels, with every name in every place that shows names."""
    classes = tuple(Class(name, "attack" if index else "normal") for index, name in enumerate(names))
    figures = measure(np.array(truth), np.array(predicted), classes)
    attacks = [
        Attack(0, START + 900 * i, START + 900 * i + 60, name, 20.0) for i, name in enumerate(names[1:])
    ]
    alarms = [Alarm(0, START + 86_000, START + 86_400, names[-1], tuple(names))]
    incidents = IncidentFigures(
        100, 2.0, len(attacks), len(attacks), 20.0, 3, 3, 1.5, 0.01, START, START + 86_400, attacks, alarms
    )
    tradeoff = [(0.0, 0.5), (0.1, 0.9)] if attacks else []
    importance = dict.fromkeys(names, 1 / len(names))
    evaluation = Evaluation(
        figures,
        figures,
        [0] * len(figures.classes),
        0,
        0,
        0.01,
        tradeoff,
        importance,
        incidents if clock else None,
    )
    values = {name: [1.0] * len(names) for name in names[:2]}
    summary = Summary(
        scored_on="test",
        split="The latest quarter was held out.",
        training_rows=dict.fromkeys(names, 100),
        evaluation=evaluation,
        findings=tuple(names),
        notes=tuple(names),
        suspects=(Suspect(START, START + 60, 7, tuple(names)),),
        charts=(
            Curve("Swarm convergence", names[0], names[-1], [float(x) for x in range(len(names))], values),
            Bars("Class balance", "rows", names, values),
            Bars("Pareto chart", "share", names, values, pareto=True),
            Tree("Tree of SVMs", Branch("SVM", tuple(map(Branch, names)))),
        ),
        size=20_000,
        fit_seconds=3.0,
        row_microseconds=2.0,
    )
    fields = tuple(map(Field, names))
    kind = Kind(fields=fields, classes=classes, provenance=Provenance("auto", "1.0"))
    return replace(summary, **changes), kind


@pytest.fixture
def page(tmp_path):
    def render(summary, kind):
        write_report([(kind, summary)], summary.evaluation, (), tmp_path / "report.html")
        return BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")

    return render


def text(element):
    return " ".join(element.get_text(" ").split())


def opening(page):
    return [text(section) for section in page.select(".answers section")]


def test_it_opens_with_what_is_caught_what_is_missed_and_false_alerts(page):
    truth, predicted = [0] * 200 + [1] * 50 + [2] * 50, [0] * 198 + [1] * 52 + [2] * 20 + [0] * 30
    caught, missed, false = opening(page(*made_up(["ok", "DoS", "replay"], truth, predicted)))
    assert "70.0% of attack records were flagged" in caught
    assert "nearly always flagged: DoS." in caught
    assert "most often missed: replay (60.0%)" in missed
    assert "1.5 a day, and possibly up to 4.4" in false  # Tables give 8.77 as the limit for a count of 3.


def test_without_a_clock_it_promises_no_daily_rate(page):
    report = page(*made_up(["ok", "DoS"], [0, 0, 1], [0, 1, 1], clock=False))
    assert "alerts a day cannot be counted" in opening(report)[2]
    assert "Timeline" not in text(report)


def test_without_attacks_it_claims_no_detection(page):
    summary, kind = made_up(["normal"], [0] * 100, [0] * 99 + [1])
    report = page(summary, replace(kind, checks=(Check("range", (0,)),)))
    caught, missed, false = opening(report)
    assert "Not measured" in caught
    assert "Not measured" in missed
    assert "1.0% of normal records" in false
    assert "Accuracy" not in text(report)
    assert not report.select(".confusion")


def test_without_attacks_it_opens_with_simulated_coverage_and_names_the_unprotected(page):
    summary, kind = made_up(["normal"], [0] * 100, [0] * 100)
    coverage = (
        Coverage("level", 0.5, 120, 2, 1800, ("bias", "ramp", "freeze"), ("replay",), 1.5),
        Coverage("<b>valve", missed=("bias",), passed=1),
    )
    baseline = Baseline(limits=(Limits(above=(1,)),), coverage=coverage)
    fields = (Field("level", low=2, high=8), Field("<b>valve", low=0, high=1, role="state"))
    report = page(summary, replace(kind, fields=fields, checks=(Check("range", (0,)),), default=baseline))
    caught, missed, _ = opening(report)
    assert "0 of 2 fields raised an alert under every sort" in caught
    assert "2 fields let some sort pass" in missed
    assert "was caught: '<b>valve'" in missed
    level, valve = map(text, report.select(".coverage tr")[1:])
    assert level == "level 0.5 2 minutes 2 30 minutes caught missed not tried not tried not tried"
    assert valve.startswith("<b>valve unprotected missed does not apply not tried")
    valve, level = map(text, report.select("section")[0].select("tr")[1:])
    assert valve.startswith("<b>valve state unprotected 100%")
    assert level.startswith("level 25% or 1.5 replay not tried: noise, forgery, device A related")


def test_validation_figures_are_called_so(page):
    report = text(page(*made_up(["ok", "DoS"], [0, 1], [0, 1], scored_on="validation")))
    assert "These are validation figures" in report
    assert "never saw" not in report


def test_37_classes_each_have_their_rows(page):
    names = [f"scenario {number}" for number in range(37)]
    report = page(*made_up(names, list(range(37)), [0] * 37))
    assert [text(each) for each in report.select(".confusion tr > th:first-child")][1:] == names
    assert "too few rows to judge" in opening(report)[1]
    assert "and 30 more" in opening(report)[1]


def test_hostile_names_stay_text_and_nothing_is_fetched(page):
    report = page(*made_up(HOSTILE, [0, 1, 2, 3], [0, 1, 2, 0]))
    assert all(name in report.get_text() for name in HOSTILE)
    assert not report.select("script, link, iframe, [href^=http]")
    pictures = [each["src"].removeprefix("data:image/svg+xml;base64,") for each in report.select("[src]")]
    drawn = ["".join(ElementTree.fromstring(base64.b64decode(each)).itertext()) for each in pictures]
    assert len(drawn) == 4
    assert HOSTILE[0] in drawn[2]
    assert HOSTILE[2][:15] in drawn[3]


def test_a_browser_shows_every_picture_and_needs_no_sideways_scrolling(page, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    names = [*HOSTILE, "x" * 300, *map(str, range(32))]
    page(*made_up(names, list(range(37)), list(range(37))))
    (tmp_path / "probe.html").write_text(
        "<iframe src=report.html width=1000 onload='const page = this.contentDocument; document.title = "
        "[[...page.images].filter(each => each.naturalWidth).length, page.body.scrollWidth <= 1000]'>"
        "</iframe>"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=180)
    assert b"<title>4,true</title>" in shown.stdout


@pytest.mark.parametrize(
    ("share", "written"),
    [
        (0, "0%"),
        (1e-6, "<0.01%"),
        (0.0042, "0.42%"),
        (0.5, "50.0%"),
        (0.9996, "99.96%"),
        (1 - 1e-6, ">99.99%"),
    ],
)
def test_a_share_is_never_rounded_to_none_or_all(share, written):
    assert words.percent(share) == written
