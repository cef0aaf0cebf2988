"""Things that are slow to make, and so are made once for all of a run's workers."""

import fcntl
import shutil

import pytest


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, request):
    """`shared_folder(name, fill)` gives a folder that the first worker to ask has filled with `fill(folder)`.

    Tests must not change what is in it.
    """
    own = tmp_path_factory.getbasetemp()
    home = (own.parent if hasattr(request.config, "workerinput") else own) / "shared"
    home.mkdir(exist_ok=True)

    def get(name, fill):
        folder, filled = home / name, home / f"{name}.filled"
        with (home / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not filled.exists():
                shutil.rmtree(folder, ignore_errors=True)  # An earlier try failed.
                folder.mkdir()
                fill(folder)
                filled.touch()
        return folder

    return get
