"""What the console asks of `update`, and what comes back."""

import re

from msgspec import Struct

from cps_edge.alerts.alert import SEVERITIES, Severity
from cps_edge.model.manifest import UNKNOWN
from cps_train.runs.answers import HARMLESS

PLAN, MODEL = "cases.json", "model.onnx"


class Case(Struct):
    """An incident whose records are tried on the old model and the new."""

    id: str
    source: str
    title: str
    started: float
    judgement: str | None
    taught: bool
    old_alerts: list[str] = []
    new_alerts: list[str] = []
    """The labels of the incidents that its records open."""
    left_out: str | None = None
    """Why it could not be taught after all."""
    old_severity: Severity | None = None
    new_severity: Severity | None = None
    lesson: str | None = None
    """In words."""

    @property
    def doubt(self) -> str | None:
        """What is wrong with the new model's answer."""
        if self.left_out and self.judgement not in HARMLESS:
            return "Not taught"
        if self.judgement in HARMLESS:
            return "Still" if self.new_alerts else None
        if self.old_alerts and not self.new_alerts:
            return "Missed"
        if SEVERITIES.index(self.new_severity or "low") < SEVERITIES.index(self.old_severity or "low"):
            return "Less severe"
        return "Not named" if self.taught and set(self.new_alerts) <= {UNKNOWN} else None

    @property
    def file(self) -> str:
        """A capital is marked, since Windows and macOS take names that differ only in case for one file."""
        return "incident-" + re.sub("[A-Z]", r"+\g<0>", self.id) + ".jsonl"


class Plan(Struct):
    cases: list[Case]
    forgotten: list[str]
    """The ids of the run's lessons that no longer stand."""
    compare_with: str | None
    """The file of the model that the gateway runs, if that is not the run's."""


class Figure(Struct):
    name: str
    old: str
    new: str
    worse: bool


class Outcome(Struct, kw_only=True):
    old_model: str
    """What it was compared with."""
    run_model: str | None = None
    """What it started from, if that is another."""
    model: str
    folder: str
    cases: list[Case]
    figures: list[Figure]
    warnings: list[str] = []


class Report(Struct, omit_defaults=True):
    """A line from the process that teaches. One of these is set."""

    step: str | None = None
    error: str | None = None
    outcome: Outcome | None = None
