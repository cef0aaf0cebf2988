"""Editing an ext4 file system that is held in a file, without root or mounting."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from cps_edge.errors import UserError
from cps_export.deploy.deb import File

_TOOLS = ("debugfs", "e2fsck", "resize2fs")
_REPAIRED = 1


class Ext4:
    """debugfs succeeds whatever becomes of its commands, so each change is read back."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Debian leaves the sbin folders out of an ordinary user's path.
        self._search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
        if missing := [tool for tool in _TOOLS if not shutil.which(tool, path=self._search_path)]:
            raise UserError(f"editing an image needs {missing[0]}; install e2fsprogs (on Windows, in WSL)")

    def read(self, name: str) -> bytes:
        """A file's content, which is empty if there is no such file."""
        return self._run("debugfs", "-R", f"cat {name}")

    def write(self, name: str, file: File) -> None:
        source = self._path.with_name("content")
        source.write_bytes(file.content)
        self._replace(name, f"write {source.name} {name}", f"sif {name} mode 0{stat.S_IFREG | file.mode:o}")
        if self.read(name) != file.content:
            raise UserError(f"could not write {name} into the image")

    def link(self, name: str, target: str) -> None:
        self._replace(name, f"symlink {name} {target}")
        if target.encode() not in self._run("debugfs", "-R", f"stat {name}"):
            raise UserError(f"could not write {name} into the image")

    def grow(self, size: int) -> None:
        self._run("e2fsck", "-f", "-p", tolerate=_REPAIRED)
        os.truncate(self._path, size)
        self._run("resize2fs")

    def check(self) -> None:
        self._run("e2fsck", "-f", "-n")

    def _replace(self, name: str, *commands: str) -> None:
        self._run("debugfs", "-w", "-f", "-", script="\n".join([f"rm {name}", *commands, ""]))

    def _run(self, *command: str, script: str = "", tolerate: int = 0) -> bytes:
        # Working inside the folder keeps the user's path, with its spaces and question marks, from the tools.
        done = subprocess.run(
            [*command, self._path.name],
            cwd=self._path.parent,
            env=os.environ | {"PATH": self._search_path},
            input=script.encode(),
            capture_output=True,
            check=False,
        )
        if done.returncode not in (0, tolerate):
            said = " ".join((done.stderr + done.stdout).decode(errors="replace").split())
            raise UserError(f"{command[0]} failed on the image's root file system: {said[:400]}")
        return done.stdout
