"""What becomes /etc/cps-edge on the gateway: the config, and the credentials that it names."""

import logging
import os
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from cps_edge.config import VERSION, Config
from cps_edge.errors import UserError
from cps_edge.mqtt.credentials import read_password, tls_context
from cps_edge.mqtt.settings import PASSWORD_VARIABLE
from cps_edge.orders.format import read_public_key

log = logging.getLogger(__name__)

MODEL = "/usr/share/cps-edge/model.onnx"

_EVIDENCE = "/var/lib/cps-edge/evidence"
_CREDENTIALS = {
    "password_file": "password",
    "ca_file": "ca.crt",
    "cert_file": "client.crt",
    "key_file": "client.key",
    "trust": "trust.pub",
}
_DEFAULTS = Config(id="gateway")
_HEADING = "# After an edit, run `systemctl restart cps-edge`. Upgrades keep an edited file as it is.\n"


@dataclass(frozen=True)
class Settings:
    files: dict[str, bytes]
    gateway_id: str | None
    """Without one, each gateway that installs the package has its own."""

    @property
    def secret(self) -> bool:
        return "password" in self.files or any(b"PRIVATE KEY" in content for content in self.files.values())


def gather_settings(config: Config, *, keep_id: bool) -> Settings:
    """Check here what the gateway would refuse, and point the config at the gateway's own folders."""
    chosen, defaults = (msgspec.to_builtins(each, builtin_types=[datetime]) for each in (config, _DEFAULTS))
    table: dict[str, Any] = _changes(chosen, defaults) | {
        "version": VERSION,
        "broker": str(config.address),
        "id": config.id if keep_id else None,
        "model": MODEL,
        "state_dir": None,
    }
    if config.alerts.evidence:
        log.info("Evidence will be kept in %s, since the service may write nowhere else.", _EVIDENCE)
        table["alerts"]["evidence"] = _EVIDENCE
    credentials = _read_credentials(config)
    table |= {key: _CREDENTIALS[key] for key in credentials}
    files = {_CREDENTIALS[key]: content for key, content in credentials.items()}
    files["config.toml"] = (_HEADING + tomli_w.dumps(_without_blanks(table))).encode()
    return Settings(files, table["id"])


def _read_credentials(config: Config) -> dict[str, bytes]:
    if config.address.tls:
        tls_context(config)
    if config.trust:
        read_public_key(Path(config.trust))
    paths = {key: getattr(config, key) for key in _CREDENTIALS if key != "password_file"}
    credentials = {key: Path(path).read_bytes() for key, path in paths.items() if path}
    if config.password_file:
        password = read_password(config)
        if password is None:
            raise UserError(f"the password file {config.password_file} is empty")
        credentials["password_file"] = f"{password}\n".encode()
    elif config.username and PASSWORD_VARIABLE in os.environ:
        log.warning("%s is not packaged. To include a password, give --password-file.", PASSWORD_VARIABLE)
    return credentials


def _changes(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """An edited config outlives a rollback, and the earlier release would refuse keys that are new to it."""
    return {
        key: _changes(value, defaults[key]) if isinstance(defaults.get(key), dict) else value
        for key, value in table.items()
        if value != defaults.get(key)
    }


def _without_blanks(value: Any) -> Any:
    """TOML has no null: a key that is left out means the same."""
    if isinstance(value, dict):
        return {key: _without_blanks(each) for key, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_without_blanks(each) for each in value]
    return value
