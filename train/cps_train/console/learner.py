"""The process that teaches, so that the console goes on listening and keeps none of training's memory.

python -m cps_train.console.learner RUN FOLDER, where the folder holds the cases and their records.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cps_edge.errors import UserError
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline, Result
from cps_edge.signals import exit_status, unwinding_on_signals
from cps_train.console.incidents import FALSE
from cps_train.console.lesson import MODEL, PLAN, Case, Figure, Outcome, Report
from cps_train.data.config import Config
from cps_train.evaluation.assess import Evaluation
from cps_train.report.coverage import changes
from cps_train.runs.fit import Progress
from cps_train.runs.folder import check_destination, load_run, next_folder, save_run
from cps_train.runs.lessons import Review
from cps_train.runs.update import update_run


def teach(run: Path, folder: Path, progress: Progress) -> Outcome:
    cases = msgspec.json.decode((folder / PLAN).read_bytes(), type=list[Case])
    stored, output = load_run(run), next_folder(run)
    check_destination(output)
    progress("trying the incidents on the old model")
    for case in cases:
        results = _replay(stored.model, folder / case.file, case.source)
        case.old_alerts = _alerts(results)
        # One such incident would make `update` refuse them all.
        if case.taught and not any(each.verdict for each in results):
            case.taught, case.left_out = False, "The run's model cannot read this device."
        elif case.taught and case.judgement != FALSE and not any(each.flag for each in results):
            case.taught, case.left_out = False, "The run's model flags none of its records."
    reviews = [Review(folder / each.file, each.judgement) for each in cases if each.taught and each.judgement]
    if not reviews:
        raise UserError(" ".join(["nothing could be taught.", *{each.left_out or "" for each in cases}]))
    update = update_run(stored, (), reviews, Config(), progress)

    progress("writing the new run")
    save_run(update.site, output)
    model = update.site.frozen.write(output / MODEL)
    (output / "incidents").mkdir()
    for review in reviews:
        shutil.copy(review.path, output / "incidents")
    progress("trying the incidents on the new model")
    for case in cases:
        case.new_alerts = _alerts(_replay(model, folder / case.file, case.source))
    return Outcome(
        old_model=stored.model.id,
        model=model.id,
        folder=str(output),
        cases=cases,
        figures=[
            *(_compare(*update.comparison) if update.comparison else ()),
            *(Figure(*each) for each in changes(stored.model.manifest.kinds, model.manifest.kinds)),
        ],
        warnings=list(update.site.warnings),
    )


def _replay(model: Model, path: Path, source: str) -> list[Result]:
    messages = [Message(source, line, 0.0, trusted=True) for line in path.read_bytes().splitlines()]
    return Pipeline(InputSettings(), model).process(messages, until=float("inf"))


def _alerts(results: list[Result]) -> list[str]:
    return sorted({alert.label for each in results for alert in each.alerts if not alert.health})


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
    for before, after in zip(old.figures.classes, new.figures.classes, strict=True):
        if after.rows:
            shares = [f"{each.recall or 0:.1%}" for each in (before, after)]
            worse = shares[0] != shares[1] and (after.recall or 0) < (before.recall or 0)
            yield Figure(f"Held-out {after.name} records recognised as such", shares[0], shares[1], worse)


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
