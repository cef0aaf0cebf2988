"""The `cps-edge` Debian package: what goes where, and reading one back."""

import gzip
import time
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import formatdate
from importlib import resources
from pathlib import Path

from cps_edge import __version__
from cps_edge.errors import UserError
from cps_export.deploy import deb
from cps_export.deploy.deb import File
from cps_export.deploy.output import drafting
from cps_export.deploy.runtime import Runtime, byte_code
from cps_export.deploy.settings import MODEL, Settings

_NAME = "cps-edge"
_DOCUMENTS = "usr/share/doc/cps-edge"
_SETTINGS = "usr/share/cps-edge/settings"
# Format 1 had one Python in Pre-Depends, where 2 has a choice of them.
_FORMAT = 2
_MAX_BYTES = 500_000_000
# Each is on a stock Raspberry Pi OS Lite, so that installing needs no network.
_DEPENDS = "init-system-helpers, libc6, libgcc-s1, libstdc++6, systemd, zlib1g"
_DESCRIPTION = """attack detector for an MQTT gateway, with its model and settings
 A service that listens to a site's MQTT broker, checks the devices' messages
 with a model of that site, and publishes verdicts and alerts."""


@dataclass(frozen=True)
class Package:
    content: bytes
    control: Mapping[str, str]
    config: bytes

    @property
    def file_name(self) -> str:
        return f"{_NAME}_{self.control['Version']}_{self.arch}.deb"

    @property
    def arch(self) -> str:
        return self.control["Architecture"]

    @property
    def pythons(self) -> list[str]:
        """Any one of these Debian packages can run it."""
        return self.control["Pre-Depends"].split(" | ")

    @property
    def needs(self) -> list[str]:
        return self.control["Depends"].split(", ")

    @property
    def broker(self) -> str:
        return str(tomllib.loads(self.config.decode())["broker"])

    @property
    def gateway_id(self) -> str | None:
        return self.control.get("Cps-Id")

    @property
    def secret(self) -> bool:
        return self.control["Cps-Secrets"] == "yes"

    def save(self, path: Path) -> None:
        with drafting(path, private=self.secret) as draft:
            draft.write_bytes(self.content)

    @classmethod
    def load(cls, path: Path) -> "Package":
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
        try:
            control, [config] = deb.unpack(content, f"{_SETTINGS}/config.toml")
            found = int(control["Cps-Format"])
        except (KeyError, ValueError):
            raise UserError(f"{path} is damaged, or is not a package from `cps-train package`") from None
        if found > _FORMAT:
            raise UserError(f"{path} was built by a newer cps-detect; upgrade this one")
        return cls(content, control, config)


def build_package(model: bytes, settings: Settings, runtime: Runtime, now: int) -> Package:
    control = _control(settings, runtime, now)
    library = {**runtime.files, **byte_code(runtime, now)}
    files = {
        **{f"usr/lib/cps-edge/{name}": File(content) for name, content in library.items()},
        **{f"{_SETTINGS}/{name}": File(content, 0o600) for name, content in settings.files.items()},
        MODEL.removeprefix("/"): File(model),
        "usr/bin/cps-edge": _script("cps-edge", runtime),
        "usr/lib/systemd/system/cps-edge.service": File(shipped_file("cps-edge.service")),
        f"{_DOCUMENTS}/copyright": File(shipped_file("copyright")),
        f"{_DOCUMENTS}/changelog.gz": File(_changelog(control, now)),
    }
    hooks = {name: _script(name, runtime) for name in ("postinst", "prerm", "postrm")}
    # An upgrade of Debian brings another Python, for which postinst must compile the byte-code.
    hooks["triggers"] = File(
        "".join(f"interest-noawait /usr/bin/{each}\n" for each in runtime.pythons).encode()
    )
    content = deb.pack(control, hooks, files, now)
    return Package(content, control, settings.files["config.toml"])


def shipped_file(name: str) -> bytes:
    # Read as text, in case git gave a Windows desktop its own line endings.
    return (resources.files(__package__) / "files" / name).read_text("utf-8").encode()


def _script(name: str, runtime: Runtime) -> File:
    folders = "cps-edge python3/dist-packages" if runtime.from_debian else "cps-edge"
    script = shipped_file(name).replace(b"@PYTHONS@", " ".join(runtime.pythons).encode())
    return File(script.replace(b"@LIBRARIES@", folders.encode()), 0o755)


def _changelog(control: Mapping[str, str], now: int) -> bytes:
    entry = (
        f"{_NAME} ({control['Version']}) unstable; urgency=medium\n\n"
        f"  * Built by cps-detect {__version__}, with a site's model and settings.\n\n"
        f" -- {control['Maintainer']}  {formatdate(now)}\n"
    )
    return gzip.compress(entry.encode(), mtime=0)


def _control(settings: Settings, runtime: Runtime, now: int) -> dict[str, str]:
    return {
        "Package": _NAME,
        # The time of the build makes a new model an upgrade, even within one release.
        "Version": f"{__version__}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime(now))}",
        "Architecture": runtime.arch,
        "Maintainer": "cps-train package <root@localhost>",
        # Unlike Depends, this stops a package for another release before it overwrites a working one.
        "Pre-Depends": " | ".join(runtime.pythons),
        "Depends": ", ".join([_DEPENDS, *runtime.from_debian]),
        "Section": "net",
        "Priority": "optional",
        "Cps-Format": str(_FORMAT),
        "Cps-Secrets": "yes" if settings.secret else "no",
        **({"Cps-Id": settings.gateway_id} if settings.gateway_id else {}),
        "Description": _DESCRIPTION,
    }
