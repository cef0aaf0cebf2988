"""cps-train update"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cps_edge.cli.patterns import matching
from cps_edge.errors import UserError, printable
from cps_edge.model.session import Model
from cps_edge.shell import command_line
from cps_train.cli.data_options import add_reading_arguments, config_from
from cps_train.cli.fit_options import add_fit_arguments, settings_from
from cps_train.cli.printing import print_next_step, print_run
from cps_train.cli.terminal import percent, print_table, show_progress
from cps_train.cli.workers import add_worker_arguments, workers
from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.figures import ClassFigures
from cps_train.report.coverage import Change, changes
from cps_train.report.lessons import lesson_in_words
from cps_train.runs.answers import FALSE, read_answer
from cps_train.runs.folder import check_destination, load_run, next_folder
from cps_train.runs.lessons import Review, Trial, UnreadableError, check_taught
from cps_train.runs.update import update_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    add_reading_arguments(parser, optional=True)
    parser.add_argument(
        "--incident",
        nargs=2,
        action="append",
        default=[],
        metavar=("FILE", "CLASS"),
        help="an incident's evidence and what it was: `false`, `new-normal`, or the name of an attack",
    )
    parser.add_argument("--forget", action="append", default=[], metavar="ID", help="undo this lesson")
    add_fit_arguments(parser)
    add_worker_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="NEW-RUN", help="(default: RUN-2, RUN-3 and so on)"
    )


def run(args: argparse.Namespace) -> None:
    if not (args.data or args.incident or args.forget):
        raise UserError("give new recordings, or reviewed incidents with --incident FILE CLASS")
    stored, config = load_run(args.folder), config_from(args)
    check_taught(stored.model.manifest, args.forget)
    output = args.output or next_folder(args.folder)
    check_destination(output)
    adjust = partial(settings_from, args, options=config.recipe)
    reviews = [Review(path, answer) for word, answer in args.incident for path in matching(word)]
    with show_progress() as progress, workers(args):
        progress("reading the new rows")
        update = update_run(stored, args.data, reviews, config, progress, adjust, args.forget)
        if not (update.site or args.forget or any(each.lesson for each in update.trials)):
            _refuse_if_meant_to_teach(update.trials)
        progress("writing the run")
        update.save(args.folder, output)
    if update.site:
        print_run(update.site)
    if update.comparison:
        kinds = stored.model.manifest.kinds, update.model.manifest.kinds
        _print_comparison(*update.comparison, [each for each in changes(*kinds) if each.worse])
    elif update.site:
        print("\nNo rows are held out, so the old and new models cannot be compared.")
    for trial in update.trials:
        _print_trial(trial, update.model)
    kept = {each.id for each in update.model.manifest.lessons}
    for lesson in (each for each in stored.model.manifest.lessons if each.id not in kept):
        print(printable(f"Lesson {lesson.id} no longer holds. It was: {lesson_in_words(lesson)}"))
    if update.site:
        print_next_step(update.site, output)
    else:
        print(f"\nNext: cps-train export {command_line(output)} --onnx")


def _refuse_if_meant_to_teach(trials: Sequence[Trial]) -> None:
    """A false alert that the model does not raise needs no lesson."""
    for each in trials:
        if isinstance(each.left_out, UnreadableError) or read_answer(each.review.answer) != FALSE:
            raise UserError(f"{each.review.path} cannot be taught. {each.left_out}")


def _print_trial(trial: Trial, model: Model) -> None:
    lesson, alerts = trial.lesson, trial.alerts(model)
    lines = [f"Lesson {lesson.id}. {lesson_in_words(lesson)}" if lesson else f"Not taught. {trial.left_out}"]
    if lesson and lesson.answer == FALSE:
        lines.append("An attack that stays within this raises no alert either.")
    if trial.others:
        lines.append(f"Other incidents in this file, which were left alone: {trial.others}.")
    for each in alerts:
        again = "will open again" if each.label != (lesson and lesson.name) else "is named"
        lines.append(
            f"Played to the new model, an incident {again}: {each.label} on {each.source}, {each.severity}."
        )
    if lesson and not alerts:
        lines.append("Played to the new model, it is quiet.")
    print(f"\n{trial.review.path.name}", *(f"  {printable(each)}" for each in lines), sep="\n")


def _print_comparison(old: Evaluation, new: Evaluation, losses: Sequence[Change]) -> None:
    lines, worse = [], []
    for before, after in zip(old.figures.classes, new.figures.classes, strict=True):
        if after.rows:
            lines.append((f"recall of {after.name}", percent(before.recall), percent(after.recall)))
        if (lost := _lost(before, after)) > 0:
            worse.append(f"{after.name} (by {lost:,} of {after.rows:,} rows)")
    if (was := old.incidents) and (now := new.incidents):
        lines.append(
            (f"attacks that opened an alert, of {now.attacks:,}", f"{was.found:,}", f"{now.found:,}")
        )
        lines.append(("false alerts", f"{was.false_alerts:,}", f"{now.false_alerts:,}"))
        worse += ["fewer attacks open an alert"] * (now.found < was.found)
        worse += ["more false alerts open"] * (now.false_alerts > was.false_alerts)
    lines += [(printable(each.name), each.old, each.new) for each in losses]
    worse += ["less tampering is caught"] * bool(losses)
    print("\nOld and new on the same held-out rows\n")
    print_table(("", "old", "new"), lines)
    print(f"\nGot worse: {', '.join(worse)}." if worse else "\nNo class got worse.")


def _lost(before: ClassFigures, after: ClassFigures) -> int:
    return round(((before.recall or 0) - (after.recall or 0)) * after.rows)
