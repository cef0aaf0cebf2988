"""The web application."""

import mimetypes
import sqlite3
import time

from flask import Flask, render_template, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from cps_train.console import words
from cps_train.console.console import Console
from cps_train.console.incidents import CONSOLE
from cps_train.console.web import clock, history, incident, notify, orders, overview, teach
from cps_train.console.web.guard import Guard
from cps_train.runs.answers import FALSE, HARMLESS, NEW_NORMAL

MAX_REQUEST = 100_000
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(console: Console, password: str | None) -> Flask:
    # Windows' registry often calls a script plain text, which a browser then refuses to run.
    for extension, name in _TYPES.items():
        mimetypes.add_type(name, extension)
    app = Flask(__name__)
    app.extensions["console"] = console
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST
    Guard(app, console.settings, password, console.database)
    for module in (overview, incident, history, teach, orders, notify):
        app.register_blueprint(module.pages)
    app.register_error_handler(HTTPException, _explain)
    app.register_error_handler(sqlite3.OperationalError, _not_saved)

    def site_now() -> overview.Standing:
        with console.database.transaction() as db:
            return overview.standing(db)

    templates = app.jinja_env
    templates.filters.update(when=clock.when, ago=clock.ago, duration=clock.duration)
    templates.filters.update(when_written=clock.when_written, plural=words.plural)
    templates.globals.update(console=console, site_now=site_now, words=words, now=time.time)
    templates.globals.update(CONSOLE=CONSOLE, FALSE=FALSE, NEW_NORMAL=NEW_NORMAL, HARMLESS=HARMLESS)
    return app


def _not_saved(error: sqlite3.OperationalError) -> Response:
    return _explain(ServiceUnavailable(f"The console cannot use its database: {error}."))


def _explain(error: HTTPException) -> Response:
    """It may go to someone who is not let in, so it says nothing of the site."""
    if request.path.startswith("/api/"):
        return Response(f"{error.description}\n", error.code, mimetype="text/plain")
    return Response(render_template("error.html", error=error), error.code, mimetype="text/html")
