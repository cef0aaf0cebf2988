"""Installing, upgrading and removing with the real dpkg, in a scratch root."""

import gzip
import os
import re
import shutil
import stat
from importlib import resources

import pytest
from msgspec.structs import replace

from cps_edge.config import load_config
from cps_edge.service.state import LastRun, StateFolder
from cps_export.deploy.deb import File, pack, parse_fields
from tests.brokers import program
from tests.export.deploy.systems import DebianRoot, call

ENABLED = "etc/systemd/system/multi-user.target.wants/cps-edge.service"
MODEL = "usr/share/cps-edge/model.onnx"
UNIT = "usr/lib/systemd/system/cps-edge.service"


@pytest.fixture
def root(tmp_path):
    return DebianRoot(tmp_path / "a root")


def edit(path, line="keepalive = 7\n"):
    path.write_text(line + path.read_text())
    return path.read_text()


def test_an_unedited_config_follows_upgrades_and_rollbacks(root, small_package):
    first, second = small_package(model=b"one"), small_package(model=b"two", broker="second")
    for package, model, host in (
        (first, b"one", "first"),
        (second, b"two", "second"),
        (first, b"one", "first"),
    ):
        done = root.dpkg("-i", package)
        assert (root.path / MODEL).read_bytes() == model
        assert load_config(root.config).address.host == host
        assert (root.path / ENABLED).is_symlink()
        assert "cps-edge: " not in done.stdout
    assert "downgrading" in done.stderr


def test_an_edited_config_is_kept_without_a_question(root, small_package):
    first = small_package()
    root.dpkg("-i", first)
    edited = edit(root.config)

    assert "cps-edge: " not in root.dpkg("-i", small_package(model=b"two")).stdout
    assert "another broker" in root.dpkg("-i", small_package(broker="second")).stdout
    assert load_config(root.config.with_suffix(".toml.dpkg-dist")).address.host == "second"
    assert root.config.read_text() == edited

    root.dpkg("-i", first)
    assert root.config.read_text() == edited
    assert not list(root.config.parent.glob("*.dpkg-dist"))


def test_a_password_is_renewed_but_never_handed_to_another_broker(root, small_package, login):
    password = root.config.with_name("password")
    root.dpkg("-i", small_package(**login("one")))
    edit(root.config)
    root.dpkg("-i", small_package(**login("two")))
    assert password.read_text() == "two\n"
    root.dpkg("-i", small_package(broker="second", **login("three")))
    assert password.read_text() == "two\n"


@pytest.mark.parametrize("edited", [False, True])
def test_a_withdrawn_password_stays_only_for_an_edited_config(root, small_package, login, edited):
    root.dpkg("-i", small_package(**login("one")))
    if edited:
        edit(root.config)
    root.dpkg("-i", small_package())
    assert root.config.with_name("password").exists() == edited


def test_only_the_service_and_root_can_read_a_password(root, small_package, login):
    package = small_package(**login("s3cret"))
    root.dpkg("-i", package)
    holders = [each for each in root.path.rglob("*") if each.is_file() and b"s3cret" in each.read_bytes()]
    assert root.config.with_name("password") in holders
    assert not any(each.stat().st_mode & stat.S_IRWXO for each in [package, *holders])
    assert "password" not in (root.path / "var/lib/dpkg/info/cps-edge.md5sums").read_text()
    if os.geteuid() == 0:
        group = int(re.search(r"^cps-edge:x:(\d+)", (root.path / "etc/group").read_text(), re.M)[1])
        found = root.config.with_name("password").stat()
        assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (0, group, 0o640)


def test_gateways_with_the_stock_host_name_get_lasting_ids_of_their_own(tmp_path, small_package):
    roots = [DebianRoot(tmp_path / name, host="raspberrypi") for name in "ab"]
    ids = []
    for package in (small_package(), small_package(input={"mapping": [{"fields": {"id": "serial"}}]})):
        for each in roots:
            each.dpkg("-i", package)
        ids.append([load_config(each.config).id for each in roots])
    assert ids[0] == ids[1]
    assert len(set(ids[0])) == 2
    assert all(each.startswith("raspberrypi-") for each in ids[0])

    roots[0].dpkg("-i", small_package(id="chosen"))
    assert load_config(roots[0].config).id == "chosen"


def test_a_disabled_service_stays_disabled_through_an_upgrade(root, small_package):
    root.dpkg("-i", small_package())
    (root.path / ENABLED).unlink()
    root.dpkg("-i", small_package())
    assert not (root.path / ENABLED).is_symlink()


def test_a_package_for_another_release_leaves_the_working_one_alone(root, small_package):
    root.dpkg("-i", small_package(model=b"one"))
    done = root.dpkg("-i", small_package(model=b"two", releases=[13]), check=False)
    assert done.returncode
    assert "python3.13" in done.stderr
    assert (root.path / MODEL).read_bytes() == b"one"


def test_byte_code_is_made_on_the_gateway_when_the_desktop_cannot(root, small_package, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.implementation.cache_tag", "cpython-399")
        package = small_package()
    assert ".pyc" not in call("dpkg-deb", "--contents", package).stdout
    program("python3.11")
    root.dpkg("-i", package)
    assert "usr/lib/cps-edge/cps_edge/__pycache__/__init__.cpython-311.pyc" in root.files()
    root.dpkg("--remove", "cps-edge")
    assert not (root.path / "usr/lib/cps-edge").exists()


@pytest.mark.parametrize("python", ["python3.11", "python3.13"])
def test_one_package_installs_on_both_releases(tmp_path, small_package, python):
    root = DebianRoot(tmp_path / "root", python=python)
    root.dpkg("-i", small_package())
    assert "install ok installed" in root.dpkg("--status", "cps-edge").stdout


def test_an_upgrade_of_debian_compiles_for_its_python_and_may_drop_the_old_one(root, small_package, tmp_path):
    root.dpkg("-i", small_package())
    (root.path / ENABLED).unlink()
    recorder = File(f'#!/bin/sh\necho "$@" >"{tmp_path}/called"\n'.encode(), 0o755)
    control = {"Package": "python3.13", "Version": "1", "Architecture": "amd64", "Maintainer": "none"}
    python = tmp_path / "python.deb"
    python.write_bytes(pack(control | {"Description": "a stand-in"}, {}, {"usr/bin/python3.13": recorder}, 0))
    root.dpkg("-i", python)
    assert (tmp_path / "called").read_text() == f"-I -m compileall -q {root.path}/usr/lib/cps-edge\n"
    assert not (root.path / ENABLED).is_symlink()
    root.dpkg("--remove", "python3.11")
    assert "install ok installed" in root.dpkg("--status", "cps-edge").stdout


def test_a_checkout_with_windows_line_endings_builds_a_working_package(
    root, small_package, tmp_path, monkeypatch
):
    shutil.copytree(resources.files("cps_export.deploy") / "files", tmp_path / "files")
    for file in (tmp_path / "files").iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setattr(resources, "files", lambda _: tmp_path)
    root.dpkg("-i", small_package())
    assert not any(b"\r" in (root.path / name).read_bytes() for name in (UNIT, "usr/bin/cps-edge"))


def test_removing_keeps_the_settings_and_purging_keeps_only_evidence(root, small_package):
    package = small_package()
    root.dpkg("-i", package)
    edited = edit(root.config)
    root.dpkg("--remove", "cps-edge")
    assert not (root.path / ENABLED).is_symlink()
    root.dpkg("-i", package)
    assert (root.path / ENABLED).is_symlink()
    assert root.config.read_text() == edited

    state = StateFolder(replace(load_config(root.config), state_dir=str(root.path / "var/lib/cps-edge")))
    state.save_run(LastRun())
    state.save_snapshot(b"{}")
    evidence = "var/lib/cps-edge/evidence/incident.jsonl"
    for path in (state.orders / "ledger.json", root.path / evidence):
        path.parent.mkdir()
        path.touch()
    root.dpkg("--purge", "cps-edge")
    assert [name for name in root.files() if "cps-edge" in name] == [evidence]


def test_the_package_has_the_documents_that_debian_asks_for(root, small_package):
    root.dpkg("-i", small_package())
    status = parse_fields(root.dpkg("--status", "cps-edge").stdout)
    assert len(status["Description"].splitlines()) > 1
    documents = root.path / "usr/share/doc/cps-edge"
    assert "Apache-2.0" in (documents / "copyright").read_text()
    assert f"({status['Version']})" in gzip.decompress((documents / "changelog.gz").read_bytes()).decode()


def test_the_unit_verifies_and_is_well_sandboxed(root, small_package):
    root.dpkg("-i", small_package())
    (root.path / "usr/lib/systemd/system/sysinit.target").write_text("[Unit]\n")
    (root.path / "bin").mkdir()
    (root.path / "bin/sh").touch(0o755)
    done = call(
        "systemd-analyze", "verify", "--recursive-errors=no", f"--root={root.path}", "cps-edge.service"
    )
    assert done.stdout + done.stderr == ""
    report = call("systemd-analyze", "security", "--offline=true", root.path / UNIT).stdout
    assert float(re.search(r"exposure level for cps-edge.service: ([\d.]+)", report)[1]) <= 2.5
