"""The `cps-edge` Debian package: what goes where, and reading one back."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from cps_edge import __version__
from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_export.deploy import deb
from cps_export.deploy.deb import File
from cps_export.deploy.runtime import byte_code
from cps_export.deploy.settings import MODEL, Settings
from cps_export.deploy.target import Target

UNIT = "usr/lib/systemd/system/cps-edge.service"

_NAME = "cps-edge"
_FORMAT = 1
_MAX_BYTES = 500_000_000
# Each is on a stock Raspberry Pi OS Lite, so that installing needs no network.
_DEPENDS = "init-system-helpers, libc6, libgcc-s1, libstdc++6, systemd, zlib1g"


@dataclass(frozen=True)
class Package:
    content: bytes
    control: Mapping[str, str]
    unit: bytes

    @property
    def file_name(self) -> str:
        return f"{_NAME}_{self.control['Version']}_{self.arch}.deb"

    @property
    def arch(self) -> str:
        return self.control["Architecture"]

    @property
    def needs(self) -> list[str]:
        return [self.control["Pre-Depends"], *self.control["Depends"].split(", ")]

    @property
    def gateway_id(self) -> str | None:
        return self.control.get("Cps-Id")

    @property
    def secret(self) -> bool:
        return self.control["Cps-Secrets"] == "yes"

    @property
    def mode(self) -> int:
        """The widest permissions for a file that holds this package."""
        return 0o600 if self.secret else 0o666

    def save(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.touch(self.mode, exist_ok=False)
            draft.write_bytes(self.content)

    @classmethod
    def load(cls, path: Path) -> "Package":
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
        try:
            control, [unit] = deb.unpack(content, UNIT)
            found = int(control["Cps-Format"])
        except (KeyError, ValueError):
            raise UserError(f"{path} is damaged, or is not a package from `cps-train package`") from None
        if found > _FORMAT:
            raise UserError(f"{path} was built by a newer cps-detect; upgrade this one")
        return cls(content, control, unit)


def build_package(
    model: bytes, settings: Settings, runtime: Mapping[str, bytes], target: Target, now: int
) -> Package:
    library = {**runtime, **byte_code(runtime, target, now)}
    files = {
        **{f"usr/lib/cps-edge/{name}": File(content) for name, content in library.items()},
        **{f"usr/share/cps-edge/settings/{name}": File(each, 0o600) for name, each in settings.files.items()},
        MODEL.removeprefix("/"): File(model),
        "usr/bin/cps-edge": File(_script("cps-edge", target), 0o755),
        UNIT: File(shipped_file("cps-edge.service")),
    }
    scripts = {name: _script(name, target) for name in ("postinst", "prerm", "postrm")}
    control = _control(settings, target, now)
    return Package(deb.pack(control, scripts, files, now), control, files[UNIT].content)


def shipped_file(name: str) -> bytes:
    # Read as text, in case git gave a Windows desktop its own line endings.
    return (resources.files(__package__) / "files" / name).read_text("utf-8").encode()


def _script(name: str, target: Target) -> bytes:
    return shipped_file(name).replace(b"@PYTHON@", f"python{target.python}".encode())


def _control(settings: Settings, target: Target, now: int) -> dict[str, str]:
    return {
        "Package": _NAME,
        # The time of the build makes a new model an upgrade, even within one release.
        "Version": f"{__version__}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime(now))}",
        "Architecture": target.arch,
        "Maintainer": "cps-train package <root@localhost>",
        # Unlike Depends, this stops a package for another release before it overwrites a working one.
        "Pre-Depends": f"python{target.python}",
        "Depends": _DEPENDS,
        "Section": "net",
        "Priority": "optional",
        "Cps-Format": str(_FORMAT),
        "Cps-Secrets": "yes" if settings.secret else "no",
        **({"Cps-Id": settings.gateway_id} if settings.gateway_id else {}),
        "Description": "attack detector for an MQTT gateway, with its model and settings",
    }
