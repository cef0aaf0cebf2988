"""`cps-train flash`, on images built with Raspberry Pi OS's partition layout."""

import hashlib
import json
import lzma
import os
import re
import shlex
import stat
import sys

import pytest

from cps_edge.config import load_config
from tests.brokers import program
from tests.export.deploy.systems import MIB, ROOT_START, DebianRoot, call, debugfs, stock_image

ENABLED = "/etc/systemd/system/multi-user.target.wants"
INSTALLER = "/etc/systemd/system/cps-edge-install.service"


@pytest.fixture
def stock(stock_images):
    return stock_images(12)


def digest(path):
    return hashlib.sha256(path.read_bytes()).digest()


def test_the_copy_is_sound_and_holds_the_enabled_installer(stock, small_package, flash, tmp_path):
    package = small_package(arch="arm64", model=os.urandom(3 * MIB))  # more than the stock image has room for
    packed = tmp_path / "stock.img.xz"
    packed.write_bytes(lzma.compress(stock.read_bytes(), preset=0))
    before = digest(packed)
    (tmp_path / 'odd ?"name').mkdir()
    assert flash(package, packed, output=tmp_path / 'odd ?"name/out.img')[0] == 0
    image = (tmp_path / 'odd ?"name/out.img').rename(tmp_path / "out.img")
    assert digest(packed) == before

    call("e2fsck", "-f", "-n", f"{image}?offset={ROOT_START}")
    table = json.loads(call("sfdisk", "--json", image).stdout)["partitiontable"]
    boot, system = table["partitions"]
    assert table["id"] == "0x1234abcd"  # cmdline.txt and fstab find the partitions by it
    assert (system["start"] + system["size"]) * 512 == image.stat().st_size
    assert (
        int(re.search(r"Block count: +(\d+)", debugfs(image, "stats -h"))[1]) * 4096 == system["size"] * 512
    )
    with image.open("rb") as copy:
        head = copy.read(ROOT_START)
    assert head[512:] == stock.read_bytes()[512:ROOT_START]
    (tmp_path / "boot").write_bytes(head[boot["start"] * 512 :])
    call("fsck.vfat", "-n", tmp_path / "boot")

    assert f'"{INSTALLER}"' in debugfs(image, f"stat {ENABLED}/cps-edge-install.service")
    assert "[Service]" in debugfs(image, f"cat {INSTALLER}")
    # The package enables the detector, which would fail if it started before the package had made its user.
    assert "cps-edge.service" not in debugfs(image, f"ls {ENABLED}")
    assert re.search(r"Mode: +0600.*User: +0 ", debugfs(image, "stat /var/cache/cps-edge.deb"), re.S)


def test_first_boots_of_one_image_install_the_package_under_different_ids(small_package, flash, tmp_path):
    assert flash(small_package(), stock_image(tmp_path, host="plant"))[0] == 0
    image = tmp_path / "out.img"
    unit = debugfs(image, f"cat {INSTALLER}")
    environment = dict(re.findall(r"^Environment=(\w+)=(.*)", unit, re.M))
    _, action, package = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.M)[1])
    ids = set()
    for card in ("one", "two"):
        root = DebianRoot(tmp_path / card)
        debugfs(image, f"rdump /etc/hostname /var/cache {root.path / 'etc'}")
        root.dpkg(action, root.path / "etc" / package.removeprefix("/var/"), env=environment)
        assert "install ok installed" in root.dpkg("--status", "cps-edge").stdout
        assert (root.path / ENABLED.lstrip("/") / "cps-edge.service").is_symlink()
        ids.add(load_config(root.config).id)
    assert len(ids) == 2
    assert all(each.startswith("plant-") for each in ids)

    (tmp_path / "installer.service").write_text(unit)
    done = call("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "installer.service")
    assert done.stdout + done.stderr == ""


def test_an_image_with_a_secret_is_private_and_can_be_flashed_again(
    stock, small_package, login, flash, tmp_path
):
    assert flash(small_package(arch="arm64", **login("one")), stock)[0] == 0
    assert stat.S_IMODE((tmp_path / "out.img").stat().st_mode) == 0o600
    second = small_package(arch="arm64", **login("two"))
    assert flash(second, tmp_path / "out.img", output=tmp_path / "again.img")[0] == 0
    debugfs(tmp_path / "again.img", f"dump /var/cache/cps-edge.deb {tmp_path / 'found.deb'}")
    assert digest(tmp_path / "found.deb") == digest(second)


def test_a_fixed_id_needs_the_promise_of_one_card(stock, small_package, flash):
    package = small_package(arch="arm64", id="north")
    status, message = flash(package, stock)
    assert (status, "--one-gateway" in message) == (1, True)
    assert flash(package, stock, "--one-gateway")[0] == 0


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        ({"arch": "armel"}, "32-bit"),
        ({"arch": "amd64"}, "--arch amd64"),
        ({"arch": "arm64", "debian": 13}, "--debian 13"),
        ({"arch": "arm64", "python": "python3.9"}, "Debian 12 or 13"),
    ],
)
def test_a_system_that_could_not_run_the_package_is_refused(small_package, flash, tmp_path, system, advice):
    status, message = flash(small_package(arch="arm64", releases=[12]), stock_image(tmp_path, **system))
    assert (status, advice in message) == (1, True)
    assert not (tmp_path / "out.img").exists()


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A folder that comes first in the search for programs."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "bin"


def test_an_old_e2fsprogs_is_refused_only_for_an_image_that_needs_more(
    stock_images, small_package, flash, programs, caplog
):
    old = f'[ "$1" = -V ] && echo "e2fsck 1.46.5 (30-Dec-2021)" >&2 && exit\nexec {program("e2fsck")} "$@"'
    (programs / "e2fsck").write_text(f"#!/bin/sh\n{old}\n")
    (programs / "e2fsck").chmod(0o755)
    status, message = flash(small_package(arch="arm64"), stock_images(13))
    assert (status, "e2fsprogs 1.47 or newer, and this system has 1.46.5" in message) == (1, True)
    assert "Copying" not in caplog.text
    assert flash(small_package(arch="arm64"), stock_images(12))[0] == 0


def test_a_terminated_flash_leaves_nothing(stock, small_package, programs, tmp_path):
    (programs / "resize2fs").write_text("#!/bin/sh\nkill -TERM $PPID\nexec sleep 60\n")
    (programs / "resize2fs").chmod(0o755)
    package = small_package(arch="arm64")
    done = call(sys.executable, "-m", "cps_train", "flash", package, stock, check=False, cwd=tmp_path)
    assert done.returncode == 143
    assert set(tmp_path.iterdir()) == {package, programs}


def test_missing_programs_are_named_before_anything_is_read(flash, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    status, message = flash("absent.deb", "absent.img", "--hostname", "north")
    assert (status, "e2fsprogs 1.47 or newer and mtools" in message, "WSL" in message) == (1, True, True)


def test_the_input_and_special_files_are_never_written(stock, small_package, flash, tmp_path):
    package, before = small_package(arch="arm64"), digest(stock)
    (tmp_path / "link.img").symlink_to(stock)
    os.mkfifo(tmp_path / "pipe.img")
    for output in (stock, tmp_path / "link.img", tmp_path / "pipe.img", tmp_path / "sdb"):
        assert flash(package, stock, output=output)[0] == 1
    assert digest(stock) == before
    assert (tmp_path / "pipe.img").is_fifo()
    assert not (tmp_path / "sdb").exists()


def test_damaged_inputs_get_one_message(stock, small_package, flash, tmp_path):
    package = small_package(arch="arm64")
    content = stock.read_bytes()
    cases = {
        "short.img": (content[:-MIB], "cut short"),
        "short.img.xz": (lzma.compress(content, preset=0)[:-20], "cut short"),
        "text.img": (b"hello", "not laid out"),
        "blank.img": (content[:ROOT_START] + bytes(len(content) - ROOT_START), "no Debian system"),
    }
    for name, (damaged, reason) in cases.items():
        (tmp_path / name).write_bytes(damaged)
        status, message = flash(package, tmp_path / name)
        assert (status, reason in message) == (1, True), message
    for damaged in (b"", b"hello", package.read_bytes()[:-40]):
        package.write_bytes(damaged)
        status, message = flash(package, stock)
        assert (status, "is damaged" in message) == (1, True), message
    assert not (tmp_path / "out.img").exists()
