"""What a gateway keeps on disk between runs. It runs on without it."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeVar
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from cps_edge.alerts.alert import Numbering
from cps_edge.config import Config
from cps_edge.files import replacing
from cps_edge.service.rate_limit import TokenBucket

log = logging.getLogger(__name__)

CRASHES_ALLOWED = 2
_SAVE_SECONDS, _SOONEST_SAVE = 600, 1

T = TypeVar("T")


class LastRun(Struct):
    version: Literal[1] = 1
    running: bool = False
    """Still true at the next start if the run did not stop cleanly."""
    filters: list[str] | None = None
    """What the broker's session is subscribed to."""
    latest_alert: Numbering | None = None
    """Known only after a clean stop."""


class _Suspect(Struct):
    fingerprint: int = 0
    crashes: Annotated[int, Meta(ge=0)] = 0


class StateFolder:
    def __init__(self, config: Config) -> None:
        root = config.state_dir or os.environ.get("STATE_DIRECTORY")
        if not root:
            # Unlike Path.home(), expanduser does not fail for a user without a home.
            home = os.path.expanduser("~/.local/state")  # noqa: PTH111
            root = f"{os.environ.get('XDG_STATE_HOME') or home}/cps-edge"
        name = f"{config.id}@{config.address.host}_{config.address.port}"
        # Windows refuses the colons of an IPv6 address.
        self._folder = Path(root) / (name.replace(":", "-") if sys.platform == "win32" else name)
        self.orders = self._folder / "orders"
        self.problem: str | None = None
        self.damage: str | None = None
        """Why a file that is there cannot be read."""
        self.last_run = self._decode("run.json", LastRun)
        self._suspect = self._decode("suspect.json", _Suspect)
        self._saved, self._saved_at = 0, time.monotonic()
        self._early_saves = TokenBucket(burst=10, per_second=1 / 120)

    def save_run(self, run: LastRun) -> None:
        self._save("run.json", msgspec.json.encode(run))

    def load_snapshot(self) -> bytes | None:
        return self._read("snapshot.json")

    def wants_snapshot(self, changed: bool) -> bool:
        """A site that is being discovered is saved promptly. One that keeps changing spares the SD card."""
        age = time.monotonic() - self._saved_at
        return age > _SAVE_SECONDS or (changed and age > _SOONEST_SAVE and self._early_saves.take())

    def save_snapshot(self, snapshot: bytes) -> None:
        self._saved_at = time.monotonic()
        if (checksum := crc32(snapshot)) != self._saved and self._save("snapshot.json", snapshot):
            self._saved = checksum

    def is_fatal(self, fingerprint: int) -> bool:
        """Whether the process has died over this message too often."""
        return self._suspect.fingerprint == fingerprint and self._suspect.crashes >= CRASHES_ALLOWED

    @contextmanager
    def suspecting(self, fingerprint: int) -> Iterator[None]:
        """If the process dies inside the block, the next run knows over which message."""
        crashes = self._suspect.crashes if self._suspect.fingerprint == fingerprint else 0
        self._mark(_Suspect(fingerprint, crashes + 1))
        yield
        if crashes:
            self._suspect = _Suspect()
        self._mark(self._suspect)

    def _mark(self, suspect: _Suspect) -> None:
        # Overwritten in place and never synced: it must outlive the process, and spare an SD card.
        try:
            with os.fdopen(
                os.open(self._folder / "suspect.json", os.O_WRONLY | os.O_CREAT, 0o600), "wb"
            ) as file:
                file.write(msgspec.json.encode(suspect).ljust(64))
        except OSError as error:
            self._complain(error)

    def _save(self, name: str, content: bytes) -> bool:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for abandoned in self._folder.glob(f".{name}.*.part"):  # By a power cut.
                abandoned.unlink()
            with replacing(self._folder / name) as draft:
                draft.write_bytes(content)
        except OSError as error:
            self._complain(error)
            return False
        self.problem = None
        return True

    def _read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.damage = f"{self._folder / name} cannot be read: {error.strerror}."
        return None

    def _decode(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read(name) or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            self.damage = f"{self._folder / name} cannot be read, and is ignored: {error}."
        return kind()

    def _complain(self, error: OSError) -> None:
        if not self.problem:
            self.problem = (
                f"cannot write to {self._folder} ({error.strerror}), so nothing is kept for the next run"
            )
            log.warning("%s; make room, or name another state_dir.", self.problem)
