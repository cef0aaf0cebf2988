"""`cps-train flash` with a host name, a login and a network, for images of both releases."""

import base64
import configparser
import random
import re
import stat
import textwrap

import pytest
import yaml

from cps_export.deploy.cloud_init import boot_files
from cps_export.deploy.host import Host, Wifi
from tests.export.deploy.systems import (
    BOOT_START,
    KERNEL_LINE,
    ROOT_START,
    boot_file,
    call,
    debugfs,
    stock_image,
)

ODD = "#a: \"b' $(c) `d`;\\é🏭 "
PROFILES = "/etc/NetworkManager/system-connections"
# From the test vectors of IEEE 802.11i.
SSID, PASSWORD, KEY = "IEEE", "password", "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"


def ed25519(seed):
    fields = (b"ssh-ed25519", random.Random(seed).randbytes(32))
    return base64.b64encode(b"".join(len(each).to_bytes(4) + each for each in fields)).decode()


PUBLIC = f"ssh-ed25519 {ed25519(0)} {ODD.strip()}"


@pytest.fixture
def card(flash, small_package, stock_images, tmp_path, monkeypatch):
    """`card(13, *options)` is `flash`, in a folder with a key and a password as Windows saves them."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "id.pub").write_text(f"{PUBLIC}\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "wifi.txt").write_text(f"{PASSWORD}\n", "utf-8-sig", newline="\r\n")
    package = small_package(arch="arm64", broker="10.9.0.1")
    return lambda debian, *options: flash(package, stock_images(debian), *options)


LOGIN = ["--user", "no", "--ssh-key", "id.pub"]  # Unquoted, YAML reads `no` as false.
FIXED = ["--address", "10.0.0.5/24", "--router", "10.0.0.1", "--dns", "10.0.0.2", "--dns", "10.0.0.3"]
WIFI = ["--wifi", SSID, "--wifi-country", "de", "--wifi-password-file", "wifi.txt"]
EVERYTHING = ["--hostname", "0123", *LOGIN, *FIXED, *WIFI, "--wifi", ODD, "--wifi-hidden"]


def ini(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser


def access(image, name):
    mode, user, group = re.search(
        r"Mode: +(\d+).*?User: +(\d+) +Group: +(\d+)", debugfs(image, f"stat {name}"), re.S
    ).groups()
    return int(mode, 8), int(user), int(group)


def check_sound_and_private(image):
    assert stat.S_IMODE(image.stat().st_mode) == 0o600
    call("e2fsck", "-f", "-n", f"{image}?offset={ROOT_START}")
    with image.open("rb") as file:
        image.with_name("boot").write_bytes(file.read(ROOT_START)[BOOT_START:])
    call("fsck.vfat", "-n", image.with_name("boot"))


def test_debian_13_is_set_up_through_cloud_init(card, tmp_path, arm_roots):
    assert card(13, *EVERYTHING)[0] == 0
    image = tmp_path / "out.img"
    check_sound_and_private(image)
    assert boot_file(image, "user-data").startswith("#cloud-config\n")
    data = yaml.safe_load(boot_file(image, "user-data"))
    assert (data["hostname"], data["ssh_pwauth"]) == ("0123", False)
    assert (data["user"]["name"], data["user"]["ssh_authorized_keys"]) == ("no", [PUBLIC])
    assert data["user"]["lock_passwd"]
    assert (boot_file(image, "ssh"), boot_file(image, "userconf.txt")) == ("", None)
    instance = yaml.safe_load(boot_file(image, "meta-data"))["instance-id"]
    added = f"ds=nocloud;i={instance} cfg80211.ieee80211_regdom=DE"
    assert boot_file(image, "cmdline.txt") == f"{KERNEL_LINE} {added}\n"

    # Debian 13's own netplan, which only writes files here.
    root, system = arm_roots(13), tmp_path / "system"
    root.add("libnetplan1")
    root.add("netplan-generator", dependencies=False)
    (system / "etc/netplan").mkdir(parents=True)
    (system / "etc/netplan/card.yaml").touch(0o600)
    (system / "etc/netplan/card.yaml").write_text(boot_file(image, "network-config"))
    generate = root.path / "usr/libexec/netplan/generate"
    call("qemu-aarch64-static", "-L", root.path, generate, "--root-dir", system)
    wired, wireless = (ini(each.read_text()) for each in sorted(system.rglob("*.nmconnection")))
    assert dict(wired["ipv4"]) == {
        "method": "manual",
        "address1": "10.0.0.5/24",
        "dns": "10.0.0.2;10.0.0.3;",
        "route1": "0.0.0.0/0,10.0.0.1",
    }
    assert wireless["wifi"]["ssid"] == ODD.replace("\\", "\\\\").strip()
    assert (wireless["wifi"]["hidden"], wireless["ipv4"]["method"]) == ("true", "auto")
    assert wireless["wifi-security"]["psk"] == Wifi(ODD, PASSWORD, "DE").key


def test_debian_12_is_set_up_through_its_own_files(card, tmp_path):
    assert card(12, *EVERYTHING)[0] == 0
    image = tmp_path / "out.img"
    check_sound_and_private(image)
    assert [boot_file(image, name) for name in ("userconf.txt", "ssh", "user-data")] == ["no:*\n", "", None]
    assert boot_file(image, "cmdline.txt") == f"{KERNEL_LINE} cfg80211.ieee80211_regdom=DE\n"
    assert debugfs(image, "cat /etc/hostname") == "0123\n"
    assert debugfs(image, "cat /etc/hosts").split() == ["127.0.0.1", "localhost", "127.0.1.1", "0123"]
    assert debugfs(image, "cat /home/pi/.ssh/authorized_keys") == f"{PUBLIC}\n"
    assert access(image, "/home/pi/.ssh") == (0o700, 1000, 1000)
    assert access(image, "/home/pi/.ssh/authorized_keys") == (0o600, 1000, 1000)
    assert debugfs(image, "cat /etc/ssh/sshd_config.d/10-cps.conf") == "PasswordAuthentication no\n"
    assert debugfs(image, "cat /etc/sudoers.d/010_cps").startswith("no ALL=")

    profiles = [f"{PROFILES}/cps-{kind}.nmconnection" for kind in ("ethernet", "wifi")]
    assert {access(image, each) for each in profiles} == {(0o600, 0, 0)}
    wired, wireless = (ini(debugfs(image, f"cat {each}")) for each in profiles)
    assert (wired["ipv4"]["address1"], wired["ipv4"]["dns"]) == ("10.0.0.5/24,10.0.0.1", "10.0.0.2;10.0.0.3;")
    assert bytes(map(int, wireless["wifi"]["ssid"].split(";")[:-1])).decode() == ODD
    assert "do_wifi_country DE\n" in debugfs(image, "cat /etc/systemd/system/cps-wifi.service")
    assert "cps-wifi.service" in debugfs(image, "ls /etc/systemd/system/multi-user.target.wants")


@pytest.mark.parametrize("debian", [12, 13])
def test_a_second_flash_replaces_the_settings_and_stays_private(card, flash, small_package, tmp_path, debian):
    assert card(debian, *LOGIN, *WIFI)[0] == 0
    first, second = tmp_path / "out.img", tmp_path / "again.img"
    held = boot_file(first, "network-config") or debugfs(first, f"cat {PROFILES}/cps-wifi.nmconnection")
    assert KEY in held
    assert flash(small_package(arch="arm64"), first, *LOGIN, output=second)[0] == 0
    check_sound_and_private(second)
    assert boot_file(second, "cmdline.txt").count("ds=") == (debian == 13)


def test_a_card_without_a_login_is_announced(card, caplog):
    assert card(13, *LOGIN)[0] == 0
    assert "nobody can log in" not in caplog.text
    assert card(13)[0] == 0
    assert "nobody can log in" in caplog.text


def test_keys_come_from_several_files_and_from_putty(card, tmp_path):
    (tmp_path / "team.pub").write_text(
        f"# the team\n\nssh-ed25519 {ed25519(1)}\n  ssh-ed25519\t{ed25519(2)} b\n"
    )
    putty = ["---- BEGIN SSH2 PUBLIC KEY ----", 'Comment: "long \\', 'one"', *textwrap.wrap(ed25519(3), 64)]
    (tmp_path / "putty").write_text("\n".join([*putty, "---- END SSH2 PUBLIC KEY ----"]), newline="\r\n")
    assert card(13, *LOGIN, "--ssh-key", "team.pub", "--ssh-key", "putty")[0] == 0
    keys = yaml.safe_load(boot_file(tmp_path / "out.img", "user-data"))["user"]["ssh_authorized_keys"]
    assert [key.split()[:2] for key in keys] == [["ssh-ed25519", ed25519(seed)] for seed in range(4)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"-----BEGIN OPENSSH PRIVATE KEY-----\ns3cret\n-----END OPENSSH PRIVATE KEY-----\n", "private key"),
        (b"PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\ns3cret\n", "private key"),
        (f"{PUBLIC}\ns3cret".encode(), "whole SSH public keys"),
        (f"ssh-ed25519 {ed25519(0)[:-4]}".encode(), "whole SSH public keys"),
        (f"ssh-rsa {ed25519(0)}".encode(), "whole SSH public keys"),
        (b"", "whole SSH public keys"),
        (PUBLIC.encode("utf-16"), "UTF-16"),
        (b"#" * 1_000_001, "too large"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_public_key_is_refused_unquoted(card, tmp_path, content, reason):
    (tmp_path / "id.pub").write_bytes(content)
    status, message = card(13, *LOGIN)
    assert (status, reason in message, "s3cret" in message) == (1, True, False), message


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--user", "anna"], "needs --ssh-key"),
        (["--ssh-key", "id.pub"], "needs --user"),
        ([*LOGIN, "--user", "a\nruncmd: b"], "small letters"),
        ([*LOGIN, "--user", "root"], "system account"),
        ([*LOGIN, "--user", "operator"], "system account"),
        (["--hostname", "a b"], "letters, digits"),
        (["--hostname", ""], "letters, digits"),
        (["--hostname", "a" * 56], "up to 55"),
        (["--wifi", SSID], "needs --wifi-country"),
        (WIFI[:4], "needs --wifi-password-file"),
        ([*WIFI, "--wifi", "é" * 17], "32 bytes"),
        ([*WIFI, "--wifi", "a\nb"], "printable"),
        ([*WIFI, "--wifi-country", "UK"], "GB"),
        ([*WIFI, "--wifi-country", "DE init=x"], "two letters"),
        ([*WIFI, "--wifi-password-file", "id.pub"], "8 to 63"),
        (["--address", "10.0.0.5"], "10.0.0.5/24"),
        (["--address", "10.0.0.255/24"], "cannot be a host"),
        ([*FIXED, "--router", "10.0.1.1"], "another host in 10.0.0.0/24"),
        (["--address", "10.0.0.5/24"], "add --router"),
        (["--dns", "10.0.0.2"], "needs --address"),
    ],
)
def test_a_mistake_gets_its_reason_and_no_image(card, tmp_path, options, reason):
    status, message = card(13, *options)
    assert (status, reason in message) == (1, True), message
    assert not (tmp_path / "out.img").exists()


def test_a_broker_with_a_name_needs_a_name_server(flash, small_package, stock_images):
    status, message = flash(small_package(arch="arm64"), stock_images(13), *FIXED[:4])
    assert (status, "add --dns" in message) == (1, True)


def test_an_image_that_would_ignore_the_settings_is_refused(flash, small_package, tmp_path):
    status, message = flash(small_package(), stock_image(tmp_path, also=()), "--hostname", "north")
    assert (status, "would ignore" in message) == (1, True)


def test_any_network_name_stays_text_in_yaml():
    generator = random.Random(0)
    for _ in range(200):
        ssid = "".join(generator.choices(ODD + "{}[]&*!|>%@-?,~0n", k=generator.randint(1, 8)))
        network = yaml.safe_load(boot_files(Host(wifi=Wifi(ssid, KEY, "DE")), "one")["network-config"])
        assert network["network"]["wifis"]["wlan0"]["access-points"] == {
            ssid: {"password": KEY, "hidden": False}
        }
