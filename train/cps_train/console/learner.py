"""The process that teaches, so that the console goes on listening and keeps none of training's memory.

python -m cps_train.console.learner RUN FOLDER, where the folder holds the cases and their records.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cps_edge.alerts.alert import SEVERITIES, Alert, Severity
from cps_edge.errors import UserError
from cps_edge.model.session import Model
from cps_edge.signals import exit_status, unwinding_on_signals
from cps_train.console.lesson import MODEL, PLAN, Figure, Outcome, Plan, Report
from cps_train.data.config import Config
from cps_train.evaluation.assess import Evaluation
from cps_train.report.coverage import changes
from cps_train.report.lessons import lesson_in_words
from cps_train.runs.evidence import read_evidence
from cps_train.runs.fit import Progress
from cps_train.runs.folder import check_destination, load_run, next_folder
from cps_train.runs.lessons import Review, Trial
from cps_train.runs.update import update_run


def teach(run: Path, folder: Path, progress: Progress) -> Outcome:
    plan = msgspec.json.decode((folder / PLAN).read_bytes(), type=Plan)
    stored, output = load_run(run), next_folder(run)
    check_destination(output)
    old = Model.load(Path(plan.compare_with)) if plan.compare_with else stored.model
    reviews = [
        Review(folder / each.file, each.judgement, each.id, each.source, each.started)
        for each in sorted(plan.cases, key=lambda each: each.started)
        if each.taught and each.judgement
    ]
    update = update_run(stored, (), reviews, Config(), progress, forgotten=plan.forgotten)
    if update.model.id == stored.model.id == old.id and not any(each.lesson for each in update.trials):
        raise UserError(" ".join(["nothing could be taught.", *{str(e.left_out) for e in update.trials}]))

    progress("writing the new run")
    update.save(run, output)
    model = update.frozen.write(output / MODEL)
    (output / "incidents").mkdir()
    for review in reviews:
        shutil.copy(review.path, output / "incidents")
    progress("trying the incidents on the old model and the new")
    trials = {each.review.id: each for each in update.trials}
    for case in plan.cases:
        if trial := trials.get(case.id):
            case.taught, case.left_out = bool(trial.lesson), str(trial.left_out or "") or None
            case.lesson = lesson_in_words(trial.lesson) if trial.lesson else None
        else:
            records = read_evidence(folder / case.file, model.manifest)
            trial = Trial(Review(folder / case.file, ""), records=records, sources=[case.source])
        case.old_alerts, case.old_severity = _summary(trial.alerts(old))
        case.new_alerts, case.new_severity = _summary(trial.alerts(model))
    kept = {each.id for each in model.manifest.lessons}
    lost = [each for each in old.manifest.lessons if each.id not in kept]
    return Outcome(
        old_model=old.id,
        run_model=stored.model.id,
        model=model.id,
        folder=str(output),
        cases=plan.cases,
        figures=[
            *(Figure(lesson_in_words(each), "Taught", "Forgotten", worse=True) for each in lost),
            *(_compare(*update.comparison) if update.comparison else ()),
            *(Figure(*each) for each in changes(old.manifest.kinds, model.manifest.kinds)),
        ],
    )


def _summary(alerts: list[Alert]) -> tuple[list[str], Severity | None]:
    severities = (each.severity for each in alerts if each.severity)
    return sorted({each.label for each in alerts}), max(severities, key=SEVERITIES.index, default=None)


def _compare(old: Evaluation, new: Evaluation) -> Iterator[Figure]:
    """On the rows that training held out."""
    if (was := old.incidents) and (now := new.incidents):
        worse = now.false_alerts > was.false_alerts
        yield Figure(
            "False alerts in held-out history", f"{was.false_alerts:,}", f"{now.false_alerts:,}", worse
        )
        if now.attacks:
            name = f"Held-out attacks that opened an alert, of {now.attacks:,}"
            yield Figure(name, f"{was.found:,}", f"{now.found:,}", now.found < was.found)


def _say(report: Report) -> None:
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(report) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    run_folder, case_folder = map(Path, sys.argv[1:])
    try:
        with unwinding_on_signals():
            _say(Report(outcome=teach(run_folder, case_folder, lambda step: _say(Report(step=step)))))
    except (UserError, OSError) as error:
        _say(Report(error=str(error).replace(f"{case_folder}{os.sep}", "")))
    except KeyboardInterrupt as interrupt:
        sys.exit(exit_status(interrupt))
