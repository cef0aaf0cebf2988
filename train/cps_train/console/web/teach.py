"""The page that teaches the model, and offers the result."""

from pathlib import Path

from flask import Blueprint, abort, redirect, render_template, request, send_file, url_for
from werkzeug import Response

from cps_edge.errors import UserError
from cps_edge.shell import command_line
from cps_train.console import incidents
from cps_train.console.lesson import MODEL
from cps_train.console.teaching import Teacher
from cps_train.console.web.current import console

pages = Blueprint("teach", __name__)


@pages.get("/teach")
def page() -> str:
    if not (teacher := console().teacher):
        return render_template("teach.html")
    # Read first: once a job is seen to be over, its outcome is stored.
    running = bool(teacher.job and teacher.job.running)
    with console().database.transaction() as db:
        outcomes = teacher.outcomes(db)
        candidates, (made, outcome) = teacher.candidates(db), teacher.latest(outcomes) or (None, None)
        models = {teacher.model, None, *(each.model for _, each in outcomes)}
        undone = bool(teacher.withdrawn(db))
        taught = {(each.id, each.judgement) for each in outcome.cases if each.taught} if outcome else set()
        withdrawn = any((now := incidents.find(db, id_)) and now.judgement != was for id_, was in taught)
    return render_template(
        "teach.html",
        running=running,
        strangers=[each.name for each, _ in console().gateways.listed() if each.status.model not in models],
        candidates=candidates,
        undone=undone or withdrawn,
        made=made,
        outcome=outcome,
        taught=taught,
        withdrawn=withdrawn,
        path=outcome and str(Path(outcome.folder) / MODEL),
        command=command_line,
    )


@pages.post("/teach")
def start() -> Response:
    try:
        running = {each.name: each.status.model for each, _ in console().gateways.listed()}
        _teacher().start(set(request.form.getlist("id")), running)
    except UserError as error:
        abort(400, str(error))
    return redirect(url_for(".page"), 303)


@pages.get("/models/<model>.onnx")
def download(model: str) -> Response:
    with console().database.transaction() as db:
        paths = [Path(each.folder) / MODEL for _, each in _teacher().outcomes(db) if each.model == model]
    if not (paths and paths[0].is_file()):
        abort(404, "That model's file is gone. Teach the model again.")
    return send_file(paths[0], as_attachment=True, download_name=f"model-{model}.onnx")


def _teacher() -> Teacher:
    return console().teacher or abort(400, "To teach the model, start the console with --run.")
