"""Who may see the pages and change things: the Host header, the password, and forms from other sites."""

import hashlib
import hmac
import secrets
import socket
import time
from datetime import timedelta
from urllib.parse import urlsplit

from flask import Flask, abort, redirect, render_template, request, session, url_for
from werkzeug import Response

from cps_edge.hosts import as_address, is_loopback
from cps_edge.service.rate_limit import TokenBucket
from cps_train.console.database import Database
from cps_train.console.settings import Settings

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_GUESSES, _GUESSES_A_SECOND = 10, 1 / 6
_LIFETIME = timedelta(days=30)
"""Of a cookie, from its last use."""


class Guard:
    def __init__(self, app: Flask, settings: Settings, password: str | None, database: Database) -> None:
        self._settings, self._password, self._database = settings, password, database
        with database.transaction() as db:
            self._signed_out = {token for (token,) in db.execute("SELECT token FROM signed_out")}
        self._names = {urlsplit(settings.link).hostname, settings.host.lower()}
        if not is_loopback(settings.host):
            self._names.add(socket.gethostname().lower())
        self._guesses, self._may_guess = TokenBucket(_GUESSES, _GUESSES_A_SECOND), True
        # A new password signs everyone out.
        secret = database.token("cookies")
        app.secret_key = hmac.digest(secret.encode(), (password or "").encode(), hashlib.sha256)
        app.config.update(
            SESSION_COOKIE_NAME=f"cps-console-{settings.port}",
            SESSION_COOKIE_SAMESITE="Lax",
            SESSION_COOKIE_SECURE=settings.link.startswith("https:"),
            PERMANENT_SESSION_LIFETIME=_LIFETIME,
        )
        app.before_request(self._check)
        app.after_request(_add_headers)
        app.add_url_rule("/login", "login", self._login, methods=["GET", "POST"])
        app.add_url_rule("/logout", "logout", self._logout, methods=["POST"])
        app.jinja_env.globals.update(form_token=_form_token, has_password=bool(password))

    def _check(self) -> Response | None:
        if not self._is_ours(request.host):
            abort(400, "The console does not answer to this name. If it should, start it with --url.")
        if session.get("token") in self._signed_out:
            session.clear()
        if request.method not in ("GET", "HEAD"):
            self._check_form()
        if not self._password or session.get("signed_in") or request.endpoint in ("static", "login"):
            return None
        if not request.path.startswith("/api/"):
            return redirect(url_for("login", back=request.full_path.rstrip("?")), 303)
        if request.authorization and self._is_password(request.authorization.password or ""):
            return None
        return Response("The password is needed.\n", 401, {"WWW-Authenticate": 'Basic realm="cps-detect"'})

    def _is_ours(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but never an address."""
        try:
            name = urlsplit(f"//{host}").hostname
        except ValueError:
            return False
        anywhere = not is_loopback(self._settings.host)
        return name in self._names or is_loopback(name) or (anywhere and as_address(name) is not None)

    def _check_form(self) -> None:
        ours = (f"http://{request.host}", f"https://{request.host}", self._settings.link)
        given, token = request.form.get("token", ""), session.get("token", "")
        if request.headers.get("Origin", ours[0]) not in ours or not (token and _same(given, token)):
            abort(
                403, "This form did not come from the console, or is too old. Go back, reload and try again."
            )

    def _is_password(self, given: str) -> bool:
        """Only wrong ones use up the allowance. Once it is spent, not even the right one is looked at."""
        self._may_guess = self._may_guess or self._guesses.take()
        if not self._may_guess:
            abort(429, "There have been too many wrong passwords. Wait a minute, and try again.")
        if not (right := _same(given, self._password or "")):
            self._may_guess = self._guesses.take()
        return right

    def _login(self) -> Response:
        if request.method == "POST" and self._is_password(request.form.get("password", "")):
            session.update(signed_in=True, token=secrets.token_hex(16))
        if session.get("signed_in") or not self._password:
            return go_back()
        wrong = request.method == "POST"
        return Response(
            render_template("login.html", wrong=wrong), 403 if wrong else 200, mimetype="text/html"
        )

    def _logout(self) -> Response:
        """A copy of the cookie stays well signed, so its token is refused until the copy has expired."""
        if session.get("signed_in"):
            self._signed_out.add(session["token"])
            with self._database.transaction() as db:
                expired = time.time() - 2 * _LIFETIME.total_seconds()
                db.execute("DELETE FROM signed_out WHERE time < ?", (expired,))
                db.execute("REPLACE INTO signed_out VALUES (?, ?)", (session["token"], time.time()))
        session.clear()
        return redirect("/", 303)


def go_back(default: str = "/") -> Response:
    """To the page that the request names, if that is one of the console's."""
    back = request.values.get("back", "")
    ours = back.startswith("/") and not back.startswith(("//", "/\\")) and back.isprintable()
    return redirect(back if ours else default, 303)


def _form_token() -> str:
    session.permanent = True
    return str(session.setdefault("token", secrets.token_hex(16)))


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
