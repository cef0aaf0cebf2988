"""What `cps-edge` imports on the gateway: its own code, the target's wheels, and byte-code for both."""

import logging
import marshal
import re
import struct
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import cps_edge
from cps_edge.errors import UserError
from cps_export.deploy.target import Target

log = logging.getLogger(__name__)

_DISTRIBUTION = "cps-detect"
_NEVER_IMPORTED = re.compile(r"onnxruntime/(quantization|tools|transformers)/|.*/tests/|.*\.(pyc|pyi|h|a)$")
_C_LIBRARY = "libonnxruntime.so"


def collect_runtime(target: Target, wheels: Path | None = None) -> dict[str, bytes]:
    """The files of the gateway's import path, by relative name. `wheels` stands in for pip's index."""
    files = _own_files()
    with TemporaryDirectory() as folder:
        _fetch_wheels(target, wheels, folder)
        for wheel in Path(folder).glob("*.whl"):
            with ZipFile(wheel) as archive:
                names = [name for name in archive.namelist() if not name.endswith("/")]
                files |= {name: archive.read(name) for name in names if not _NEVER_IMPORTED.match(name)}
    # onnxruntime ships its engine twice: for C programs, and again inside the Python module.
    if not any(_C_LIBRARY.encode() in files[name] for name in files if "pybind11_state" in name):
        files = {name: content for name, content in files.items() if _C_LIBRARY not in name}
    return files


def byte_code(files: Mapping[str, bytes], target: Target, mtime: int) -> dict[str, bytes]:
    """Caches for sources last changed at `mtime`. Only the target's own version of Python can make them."""
    tag = "cpython-" + target.python.replace(".", "")
    if sys.implementation.cache_tag != tag:
        return {}
    caches = {}
    for name, source in files.items():
        path = PurePosixPath(name)
        if path.suffix == ".py":
            header = MAGIC_NUMBER + struct.pack("<III", 0, mtime, len(source))
            code = compile(source, name, "exec", dont_inherit=True, optimize=0)
            caches[f"{path.parent}/__pycache__/{path.stem}.{tag}.pyc"] = header + marshal.dumps(code)
    return caches


def _own_files() -> dict[str, bytes]:
    folder = Path(cps_edge.__file__).parent
    files = {
        path.relative_to(folder.parent).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    licence = metadata.distribution(_DISTRIBUTION).read_text("licenses/LICENSE") or ""
    return files | {"cps_edge/LICENSE": licence.encode()}


def _fetch_wheels(target: Target, wheels: Path | None, folder: str) -> None:
    if wheels and not wheels.is_dir():
        raise UserError(f"--wheels needs a folder of wheels, and {wheels} is not a folder")
    needs = [need for need in metadata.requires(_DISTRIBUTION) or () if "extra ==" not in need]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--dest", folder, *needs]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={target.python}"]
    command += [f"--platform={platform}" for platform in target.platforms]
    if wheels:
        command += ["--no-index", f"--find-links={wheels.resolve()}"]

    # Releases of onnxruntime have changed results, so prefer the one that checked the model here.
    checked = metadata.version("onnxruntime")
    if _failure([*command, f"onnxruntime=={checked}"]) is None:
        return
    if reason := _failure(command):
        raise UserError(
            f"pip could not get the wheels for {target.arch} and Python {target.python}: {reason}\n"
            "Without a package index, give a folder of them with --wheels; docs/deploy.md shows how"
        )
    other = next(Path(folder).glob("onnxruntime-*.whl")).name.split("-")[1]
    log.warning(
        "onnxruntime %s, which checked the model here, is not available for the target, so the package "
        "holds %s. The gateway repeats the self-test before it serves.",
        checked,
        other,
    )


def _failure(command: list[str]) -> str | None:
    """The last line of a command's complaint, if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ") or f"exit status {done.returncode}"
