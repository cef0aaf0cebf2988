"""The little that a gateway keeps on disk between runs. It runs on without it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from cps_edge.config import Config
from cps_edge.files import replacing

log = logging.getLogger(__name__)

CRASHES_ALLOWED = 2

T = TypeVar("T")


class LastRun(Struct):
    version: Literal[1] = 1
    running: bool = False
    """Still true at the next start if the run did not stop cleanly."""
    filters: list[str] | None = None
    """What the broker's session is subscribed to."""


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
        self._folder = Path(root) / f"{config.id}@{config.address.host}_{config.address.port}"
        self.problem: str | None = None
        self.last_run = self._decode("run.json", LastRun)
        self._suspect = self._decode("suspect.json", _Suspect)

    def save_run(self, run: LastRun) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._folder / "run.json") as draft:
                draft.write_bytes(msgspec.json.encode(run))
        except OSError as error:
            self._complain(error)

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

    def _decode(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode((self._folder / name).read_bytes(), type=kind)
        except OSError:
            pass
        except msgspec.DecodeError as error:
            log.warning(
                "Ignoring %s, which is damaged or from a newer release: %s", self._folder / name, error
            )
        return kind()

    def _complain(self, error: OSError) -> None:
        if not self.problem:
            self.problem = (
                f"cannot write to {self._folder} ({error.strerror}), so nothing is kept for the next run"
            )
            log.warning("%s; make room, or name another state_dir.", self.problem)
