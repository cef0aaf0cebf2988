"""Where the broker is and how to log in. These are top-level keys of the config."""

from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from cps_edge.errors import UserError

PASSWORD_VARIABLE = "CPS_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


class BrokerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    broker: str | None = None
    username: str | None = None
    password_file: str | None = None
    allow_clear_password: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    protocol: Literal["auto", "5", "3.1.1"] = "auto"
    keepalive: Annotated[int, Meta(ge=1, le=3600)] = 30

    @property
    def address(self) -> Address:
        if not self.broker:
            raise UserError("name the broker with --broker HOST[:PORT], or with `broker` in the config")
        if "@" in self.broker:
            raise UserError(
                "the broker's address must not hold a login, which other users and logs would see; "
                f"give --username, and --password-file or {PASSWORD_VARIABLE}"
            )
        # Whoever gives a certificate means TLS, and must never get a clear connection instead.
        certified = any((self.ca_file, self.cert_file, self.key_file))
        address = _parse(self.broker, "mqtts" if certified else "mqtt")
        if certified and not address.tls:
            raise UserError(f"certificates are given, but {self.broker} is not encrypted; write mqtts://")
        return address


def _parse(broker: str, default_scheme: str) -> Address:
    try:
        url = urlsplit(broker if "://" in broker else f"{default_scheme}://{broker}")
        if url.scheme in _PORTS and url.hostname and url.port != 0 and url.path in ("", "/"):
            url.hostname.encode("idna")
            return Address(url.hostname, url.port or _PORTS[url.scheme], url.scheme == "mqtts")
    except ValueError:
        pass
    raise UserError(f"{broker!r} is not a broker's address; write HOST[:PORT], mqtt://... or mqtts://...")
