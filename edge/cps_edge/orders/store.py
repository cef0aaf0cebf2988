"""What orders have left on the gateway's disk: the ledger, the last two models and the log."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_edge.model.session import Model, model_id
from cps_edge.orders.format import VERSION, Answer, Kind, ModelId


class Ledger(Struct, kw_only=True):
    """Replacing its file is the one step that puts an order in force, so a power cut leaves all or none."""

    version: Literal[1] = 1
    key: str
    """The fingerprint of the key that it was kept under."""
    numbers: dict[Kind, int] = {}
    """Of the latest orders that were answered."""
    models: list[ModelId] = []
    """The one in force, and the one before."""
    file: tuple[int, str] | None = None
    """The time and model id of the config's file when the first of `models` came into force."""
    mutes: tuple[Mute, ...] = ()
    answers: list[Answer] = []
    begun: list[int] = []
    """An order's number for each time that it was begun and not finished."""


class Store:
    """Writing raises `OSError`."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._ledger_path = folder, folder / "ledger.json"
        self.ledger = Ledger(key=key)
        self.damage: list[str] = []
        try:
            found = msgspec.json.decode(self._ledger_path.read_bytes(), type=Ledger)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, msgspec.DecodeError) as error:
            self.damage.append(f"{self._ledger_path} cannot be read, so earlier orders are void: {error}.")
            return
        if found.key == key:  # What a withdrawn key has ordered must not outlast it.
            self.ledger = found

    def save(self) -> None:
        self._write(self._ledger_path, msgspec.json.encode(self.ledger))

    def log(self, answer: Answer) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "log.jsonl").open("ab") as file:
            file.write(msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(answer)}) + b"\n")

    def keep(self, model: str, content: bytes) -> None:
        self._write(self._path(model), content)

    def has(self, model: str) -> bool:
        return model in self.ledger.models and self._path(model).exists()

    def read(self, model: str, file: Path) -> bytes:
        """A model that was kept, or that of the config's file."""
        for path in (self._path(model), file):
            with suppress(OSError):
                if model_id(content := path.read_bytes()) == model:
                    return content
        raise UserError(f"the gateway no longer has model {model}")

    def load(self, model: str) -> Model:
        loaded = Model.load(self._path(model), serving=True)
        if loaded.id != model:
            raise UserError(f"the model {self._path(model)} has changed on the disk")
        return loaded

    def tidy(self) -> None:
        """Remove other models, and the drafts that a power cut has left."""
        with suppress(OSError):
            for path in [*self._folder.glob("*.onnx"), *self._folder.glob(".*.part")]:
                if path.stem not in self.ledger.models:
                    path.unlink()

    def _path(self, model: str) -> Path:
        return self._folder / f"{model}.onnx"

    def _write(self, path: Path, content: bytes) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(content)
