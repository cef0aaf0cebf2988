"""The console's TOML config. docs/console.md describes each key."""

import os
import socket
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from cps_edge.alerts.alert import Severity
from cps_edge.config import PATH_KEYS
from cps_edge.errors import UserError
from cps_edge.hosts import is_loopback
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import PREFIX, check_name
from cps_edge.stored import read_toml

VERSION = 1
LOGIN_VARIABLE = "CPS_CONSOLE_PASSWORD"
SHORTEST_PASSWORD = 8
_PATH_KEYS = (*PATH_KEYS, "run", "key", "database", "login_password_file")


class Recipient(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: str
    """As Apprise writes it. It is a secret, since most hold a token."""
    name: str | None = None
    severity: Severity = "medium"
    per_hour: Annotated[float, Meta(ge=1)] = 20


class Settings(BrokerSettings, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] = VERSION
    prefix: str = PREFIX
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65_535)] = 8750
    url: str | None = None
    """Where users reach the console, if that is by a name or through a proxy."""
    login_password_file: str | None = None
    run: str | None = None
    key: str | None = None
    """The private key that signs orders."""
    database: str = "cps-console.db"
    keep_days: Annotated[float, Meta(ge=1)] = 400
    notify: tuple[Recipient, ...] = ()

    def __post_init__(self) -> None:
        check_name("prefix", self.prefix)
        if self.url is not None:
            url = urlsplit(self.url)
            bare = self.url.rstrip("/").lower() == f"{url.scheme}://{url.netloc}".lower()
            if not (bare and url.scheme in ("http", "https") and url.hostname and "@" not in url.netloc):
                raise UserError("the console's url must be like https://console.example.com, with no path")

    @property
    def link(self) -> str:
        """What a page's path is put after."""
        if self.url:
            return self.url.rstrip("/").lower()
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def login_password(self) -> str | None:
        password = os.environ.get(LOGIN_VARIABLE)
        if self.login_password_file:
            password = Path(self.login_password_file).read_text("utf-8-sig", "replace").rstrip("\r\n")
        if password is not None and len(password) < SHORTEST_PASSWORD:
            raise UserError(f"the console's password must have at least {SHORTEST_PASSWORD} characters")
        if not (password or (is_loopback(self.host) and is_loopback(urlsplit(self.link).hostname))):
            raise UserError(
                "other machines could reach the console, so it needs a password: "
                f"give --login-password-file, or set {LOGIN_VARIABLE}"
            )
        return password


def load_settings(path: Path | None, overrides: dict[str, Any]) -> Settings:
    table = read_toml(path, VERSION) if path else {}
    if path:
        table |= {key: str(path.parent / table[key]) for key in _PATH_KEYS if isinstance(table.get(key), str)}
    try:
        return msgspec.convert(table | overrides, Settings)
    except msgspec.ValidationError as error:
        raise UserError(f"{path or 'the options'}: {error}".replace("`$.", "`")) from None
