"""Keys and orders for tests."""

import subprocess

import pytest

from tests.brokers import program


def make_key(path, *options):
    """The private key's path. The public one has `.pub` after it."""
    command = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path, *options]
    subprocess.run(command, check=True)
    return path


@pytest.fixture(scope="session")
def site_key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys") / "site")
