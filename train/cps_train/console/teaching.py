"""Teaching the run what operators have judged.

Teaching always starts from the same run, and takes every judgement that stands. One that is undone or left
out leaves no trace in the next model, even if the run itself had learned it.
"""

import logging
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection

import msgspec

from cps_edge.errors import UserError
from cps_edge.model.manifest import Manifest
from cps_edge.model.session import Model, model_id
from cps_train.console import incidents, order_log, words
from cps_train.console.database import Database
from cps_train.console.incidents import Incident
from cps_train.console.lesson import MODEL, PLAN, Case, Outcome, Plan, Report
from cps_train.runs.answers import HARMLESS

log = logging.getLogger(__name__)

MAX_TAUGHT = 200
_MAX_TRIED = 20
"""Of the same devices' other incidents, to show that the new model still catches them."""
_SECONDS_TO_STOP = 10
"""The learner hears a signal only between calls to training's libraries, and some of those are long."""

Outcomes = list[tuple[float, Outcome]]
"""Each lesson's time and what came of it, the latest first."""


@dataclass
class Candidate:
    incident: Incident
    has_records: bool
    conflict: Incident | None
    """Another incident is in its records, and would be learned under this one's judgement."""

    @property
    def ready(self) -> bool:
        return self.has_records and not self.conflict


@dataclass
class Job:
    started: float = field(default_factory=time.monotonic)
    step: str = "starting"
    running: bool = True
    error: str | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


class Teacher:
    def __init__(self, run: Path, database: Database) -> None:
        # Training's libraries take seconds to load, and a console without a run needs none of them.
        from cps_train.runs.folder import load_run

        self.run, self._database = run.resolve(), database
        model = load_run(run).model
        self.model = model.id
        self.job: Job | None = None
        self._manifests = {model.id: model.manifest}
        self._process: subprocess.Popen[bytes] | None = None
        self._worker: threading.Thread | None = None
        self._starting = threading.Lock()
        self._stopped = False

    def outcomes(self, db: Connection) -> Outcomes:
        rows = db.execute("SELECT time, outcome FROM lessons ORDER BY rowid DESC")
        return [(when, msgspec.json.decode(content, type=Outcome)) for when, content in rows]

    def latest(self, outcomes: Outcomes) -> tuple[float, Outcome] | None:
        own = (
            each for each in outcomes if self.model in (each[1].run_model or each[1].old_model, each[1].model)
        )
        return next(own, None)

    def manifest(self, db: Connection, model: str | None) -> tuple[str, Manifest]:
        """That model's if its file is here, and otherwise the run's."""
        if model and model not in self._manifests and (path := self.file_of(db, model)):
            with suppress(UserError):
                self._manifests[model] = Model.load(path).manifest
        model = model if model in self._manifests else self.model
        return model, self._manifests[model]

    def file_of(self, db: Connection, model: str) -> Path | None:
        """Of a model that was taught or installed from here."""
        paths = [Path(each.folder) / MODEL for _, each in self.outcomes(db) if each.model == model]
        paths += [Path(each.path) for each in order_log.select(db, "model = ?", model) if each.path]
        for path in paths:
            with suppress(OSError):
                if model_id(path.read_bytes()) == model:
                    return path
        return None

    def candidates(self, db: Connection) -> list[Candidate]:
        """The latest judged incidents."""
        judged = incidents.select(db, "judgement IS NOT NULL ORDER BY started DESC LIMIT ?", MAX_TAUGHT)
        return [Candidate(each, incidents.has_records(db, each), _conflict(db, each)) for each in judged]

    def withdrawn(self, db: Connection) -> list[str]:
        """The ids of the run's lessons whose judgement has been undone here."""
        taught = {case.id for _, each in self.outcomes(db) for case in each.cases if case.taught}
        own = (each.id for each in self._manifests[self.model].lessons if each.id in taught)
        return [id_ for id_ in own if (found := incidents.find(db, id_)) and not found.judgement]

    def start(self, chosen: Collection[str], running: Mapping[str, str | None]) -> None:
        """`running` has the id of each gateway's model."""
        with self._starting:
            if self._stopped or (self.job and self.job.running):
                return
            with self._database.transaction() as db:
                candidates, forgotten = self.candidates(db), self.withdrawn(db)
                ready = [each.incident for each in candidates if each.ready]
                taught = [each for each in ready if each.id in chosen]
                models = [*(running.get(each.gateway) for each in taught), *running.values()]
                model = next(filter(None, models), self.model)
                path = None if model == self.model else self.file_of(db, model)
            # A judgement that was changed, and cannot be taught now, must not leave its old lesson in force.
            forgotten += [each.incident.id for each in candidates if each.has_records]
            if not (
                taught or path or any(each.id in forgotten for each in self._manifests[self.model].lessons)
            ):
                raise UserError("Choose at least one incident to teach.")
            self.job, plan = Job(), Plan([], forgotten, str(path) if path else None)
            self._worker = threading.Thread(target=self._work, args=(self.job, taught, plan), daemon=True)
            self._worker.start()

    def stop(self) -> None:
        """End a lesson under way, and wait until it has removed its files."""
        with self._starting:
            self._stopped = True
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_STOP)
            self._process.kill()
        if self._worker:
            self._worker.join()

    def _work(self, job: Job, taught: list[Incident], plan: Plan) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="cps-lesson-") as folder:
                self._write_cases(Path(folder), taught, plan)
                outcome = self._follow(job, folder)
            with self._database.transaction() as db:
                db.execute("INSERT INTO lessons VALUES (?, ?)", (time.time(), msgspec.json.encode(outcome)))
                for case in outcome.cases:
                    if case.taught and (each := incidents.find(db, case.id)):
                        incidents.add_event(db, each.number, "action", f"Taught to model {outcome.model}.")
        except Exception as error:  # The page must never go on showing progress.
            job.error = str(error)
            log.warning("Teaching failed: %s", error, exc_info=not isinstance(error, UserError))
        finally:
            job.running = False

    def _write_cases(self, folder: Path, taught: list[Incident], plan: Plan) -> None:
        sources = msgspec.json.encode(sorted({each.source for each in taught})).decode()
        with self._database.transaction() as db:
            others = incidents.select(
                db,
                f"source IN (SELECT value FROM json_each(?)) AND ifnull(judgement, '') NOT IN {HARMLESS} AND"
                " (gateway, incident) IN (SELECT gateway, incident FROM parts) ORDER BY started DESC LIMIT ?",
                sources,
                _MAX_TRIED + len(taught),
            )
        cases, numbers = plan.cases, {each.number for each in taught}
        for each in [*taught, *[each for each in others if each.number not in numbers][:_MAX_TRIED]]:
            title = words.title(each.alert)
            cases.append(
                Case(each.id, each.source, title, each.started, each.judgement, each.number in numbers)
            )
            with self._database.transaction() as db:
                rows = incidents.evidence(db, each)
            (folder / cases[-1].file).write_bytes(msgspec.json.Encoder().encode_lines(rows))
        (folder / PLAN).write_bytes(msgspec.json.encode(plan))

    def _follow(self, job: Job, folder: str) -> Outcome:
        command = [sys.executable, "-P", "-m", "cps_train.console.learner", str(self.run), folder]
        report = Report()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as self._process:
            assert self._process.stdout
            if self._stopped:
                self._process.terminate()
            for line in self._process.stdout:
                with suppress(msgspec.DecodeError):  # A library may print something of its own.
                    report = msgspec.json.decode(line, type=Report)
                    job.step = report.step or job.step
        if not report.outcome:
            raise UserError(
                report.error or "it stopped before it was done; the console's terminal may say why"
            )
        return report.outcome


def _conflict(db: Connection, incident: Incident) -> Incident | None:
    """Its records run from before it began until it ended, and so hold whatever else was open then."""
    overlapping = incidents.select(
        db,
        "source = ? AND gateway = ? AND NOT health AND judgement IS NOT ?"
        " AND started < ? AND (ended IS NULL OR ended > ?) LIMIT 1",
        *(incident.source, incident.gateway, incident.judgement),
        *(incident.ended or math.inf, incident.started),
    )
    return next(iter(overlapping), None)
