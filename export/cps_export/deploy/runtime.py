"""What `cps-edge` imports on the gateway: its own code, the target's wheels, and byte-code for both."""

import logging
import marshal
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import cps_edge
from cps_edge.errors import UserError
from cps_export.deploy.target import ARMHF_LIBRARIES, ARMHF_RELEASE, PYTHONS, Target

log = logging.getLogger(__name__)

_DISTRIBUTION = "cps-detect"
_NEVER_IMPORTED = re.compile(r"onnxruntime/(quantization|tools|transformers)/|.*/tests/|.*\.(pyc|pyi|h|a)$")
_C_LIBRARY = "libonnxruntime.so"


@dataclass(frozen=True)
class Runtime:
    files: Mapping[str, bytes]
    """The gateway's import path, by relative name."""
    arch: str
    releases: tuple[int, ...]
    from_debian: tuple[str, ...] = ()
    """The Debian packages that hold the libraries which are not among the files."""

    @property
    def pythons(self) -> list[str]:
        """The interpreters that can run it, newest first."""
        return [f"python{PYTHONS[release]}" for release in sorted(self.releases, reverse=True)]


def collect_runtime(
    arch: str, releases: Iterable[int], wheels: Path | None = None, *, orders: bool = False
) -> Runtime:
    """One import path for all the releases whose wheels are to be had. `wheels` stands in for pip's index.

    A compiled module has its Python's version in its file name. So wheels of the same versions for two
    Pythons can share a folder, and all that they have in common is stored once.
    """
    if wheels and not wheels.is_dir():
        raise UserError(f"--wheels needs a folder of wheels, and {wheels} is not a folder")
    files = _own_files()
    needs = [need for need in metadata.requires(_DISTRIBUTION) or () if "extra ==" not in need]
    needs += ["cryptography"] * orders
    if arch == "armhf":
        return _on_debians_libraries(files, needs, releases, wheels)
    versions: dict[str, str] = {}
    served, failures = [], []
    for release in sorted(releases):
        with TemporaryDirectory(prefix="cps-wheels-") as folder:
            if reason := _fetch_wheels(Target(arch, release), needs, versions, wheels, folder):
                failures.append(f"Debian {release} on {arch} (Python {PYTHONS[release]}): {reason}")
                continue
            found = sorted(Path(folder).glob("*.whl"))
            versions = {name: version for name, version, *_ in (each.name.split("-") for each in found)}
            # Of two files with one name, the older release's loads on both.
            files = _library_files(found) | files
            served.append(release)
    if not served:
        raise UserError(
            "".join(f"pip could not get the wheels for {failure}\n" for failure in failures)
            + "Without a package index, give a folder of them with --wheels; docs/deploy.md shows how"
        )
    for failure in failures:
        log.warning("The package will not install on %s", failure)
    if versions["onnxruntime"] != metadata.version("onnxruntime"):
        log.warning(
            "onnxruntime %s, which checked the model here, is not available for the target, so the package "
            "holds %s. The gateway repeats the self-test before it serves.",
            metadata.version("onnxruntime"),
            versions["onnxruntime"],
        )
    return Runtime(files, arch, tuple(served))


def _on_debians_libraries(
    files: dict[str, bytes], needs: list[str], releases: Iterable[int], wheels: Path | None
) -> Runtime:
    if ARMHF_RELEASE not in releases:
        raise UserError(f"armhf needs Debian {ARMHF_RELEASE}, the first with onnxruntime for it")
    packages = {need: ARMHF_LIBRARIES.get(re.split(r"[^\w-]", need)[0]) for need in needs}
    bundled = [need for need, package in packages.items() if not package]
    with TemporaryDirectory(prefix="cps-wheels-") as folder:
        if reason := _download([*bundled, *_options(Target("armhf", ARMHF_RELEASE), wheels)], folder):
            raise UserError(
                f"pip could not get msgspec for armhf: {reason}\n"
                "Build it once on such a gateway with `pip wheel msgspec`, and give its folder with "
                "--wheels; docs/deploy.md shows how"
            )
        files = _library_files(Path(folder).glob("*.whl")) | files
    return Runtime(files, "armhf", (ARMHF_RELEASE,), tuple(filter(None, packages.values())))


def byte_code(runtime: Runtime, mtime: int) -> dict[str, bytes]:
    """Caches for sources last changed at `mtime`. Only the gateway's own version of Python can make them."""
    tag = sys.implementation.cache_tag
    if tag not in ("cpython-" + PYTHONS[release].replace(".", "") for release in runtime.releases):
        return {}
    caches = {}
    for name, source in runtime.files.items():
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


def _library_files(wheels: Iterable[Path]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for wheel in wheels:
        with ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/")]
            files |= {name: archive.read(name) for name in names if not _NEVER_IMPORTED.match(name)}
    # onnxruntime ships its engine twice: for C programs, and again inside the Python module.
    if not any(_C_LIBRARY.encode() in files[name] for name in files if "pybind11_state" in name):
        files = {name: content for name, content in files.items() if _C_LIBRARY not in name}
    return files


def _fetch_wheels(
    target: Target, needs: list[str], versions: Mapping[str, str], wheels: Path | None, folder: str
) -> str | None:
    """Download into `folder`, in these `versions` if there are any. Returns why that failed, if it did."""
    options = [*needs, *_options(target, wheels)]
    if versions:
        return _download([*options, *(f"{name}=={version}" for name, version in versions.items())], folder)
    # Releases of onnxruntime have changed results, so prefer the one that checked the model here.
    if _download([*options, f"onnxruntime=={metadata.version('onnxruntime')}"], folder) is None:
        return None
    return _download(options, folder)


def _options(target: Target, wheels: Path | None) -> list[str]:
    options = ["--only-binary=:all:", "--implementation=cp", f"--python-version={target.python}"]
    options += [f"--platform={platform}" for platform in target.platforms]
    return [*options, "--no-index", f"--find-links={wheels.resolve()}"] if wheels else options


def _download(options: list[str], folder: str) -> str | None:
    """The last line of pip's complaint, if it fails."""
    command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-input",
        "--disable-pip-version-check",
    ]
    done = subprocess.run(
        [*command, "--dest", folder, *options],
        # If we are interrupted, pip is killed and cannot tidy its own temporary files away.
        env=os.environ | {"TMPDIR": folder, "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ") or f"exit status {done.returncode}"
