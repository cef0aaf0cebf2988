"""Boot a card from `cps-train flash` in an emulated PC, and check its login, network, service and purge.

python -m benchmarks.arm.boot FOLDER [MODEL]

The stock image is a stand-in: Debian 13 for amd64, with Raspberry Pi OS's partitions, first user and
cloud-init. It is built once and kept in FOLDER; without MODEL, nothing more is done. Its broker is on the
card, which can reach no other machine. Run as root, with mmdebstrap, qemu-system-x86, openssh-client, fdisk,
dosfstools, e2fsprogs and mtools.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.export.deploy.systems import BOOT_START, MIB, ROOT_START, boot_file, call, debian_mirror

PACKAGES = (
    "cloud-init,dbus,e2fsprogs,libstdc++6,linux-image-cloud-amd64,mosquitto,netplan.io,network-manager,"
    "iproute2,openssh-server,procps,python3.13,sudo,systemd-sysv,udev"
)
ROOT_MIB = 1500
ADDRESS = "10.0.2.20"  # On qemu's own network, and not the one that its DHCP server gives.
BOOT_SECONDS = 3600
# An emulated PC on a busy machine finds its disk later than systemd would wait.
KERNEL_LINE = "console=ttyS0 root=/dev/vda2 rw net.ifnames=0 systemd.default_device_timeout_sec=900"
SYSTEM_FILES = {
    "etc/hostname": "raspberrypi\n",
    "etc/fstab": "/dev/vda2 / ext4 defaults 0 0\n/dev/vda1 /boot/firmware vfat defaults 0 0\n",
    "etc/cloud/cloud.cfg.d/99_card.cfg": (
        "datasource_list: [NoCloud, None]\ndatasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
    ),
    "etc/systemd/system/cloud-init-main.service.d/card.conf": "[Unit]\nRequiresMountsFor=/boot/firmware\n",
}
BOOT_FILES = {"cmdline.txt": KERNEL_LINE, "meta-data": "dsmode: local", "user-data": "#cloud-config"}
# Each command runs on the card as root, in this order, and must print what stands beside it.
CHECKS = {
    "hostname": "north",
    f"ip -o address show eth0 | grep -c {ADDRESS}/24": "1",
    "systemctl is-active cps-edge": "active",
    "systemctl is-enabled cps-edge": "enabled",
    "ps -o user= -p $(systemctl show --value -p MainPID cps-edge)": "cps-edge",
    "journalctl -u cps-edge | grep -c Online": "1",
    "journalctl -u cps-edge | grep -ci failed": "0",
    "systemctl stop cps-edge; find /var/lib/cps-edge -name run.json | wc -l": "1",
    "dpkg --purge cps-edge >&2; find /etc /usr /var/lib /var/cache -name '*cps-edge*'": "",
}


def build_stock(folder: Path) -> None:
    root, draft = folder / "root", folder / "draft.img"
    options = ["--variant=minbase", f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io"]
    options += ["--keyring=/usr/share/keyrings/debian-archive-keyring.gpg"]
    options += ['--customize-hook=chroot "$1" useradd --create-home --uid 1000 pi']
    call("mmdebstrap", *options, "trixie", root, debian_mirror())
    (root / "boot/firmware").mkdir()
    for name, text in SYSTEM_FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    draft.touch()
    os.truncate(draft, ROOT_START + ROOT_MIB * MIB)
    partitions = f"start=4MiB, size=40MiB, type=c\nstart={ROOT_START // 512}, type=83\n"
    call("sfdisk", draft, input=f"label: dos\n{partitions}")
    call("mkfs.vfat", "-F", 32, "-s", 1, "--offset", BOOT_START // 512, draft, 40 * 1024)
    for name, text in BOOT_FILES.items():
        call("mcopy", "-i", f"{draft}@@{BOOT_START}", "-", f"::{name}", input=f"{text}\n")
    call("mkfs.ext4", "-F", "-E", f"offset={ROOT_START}", "-d", root, draft, f"{ROOT_MIB}M")
    draft.rename(folder / "stock.img")


def make_card(folder: Path, model: Path) -> None:
    if not (folder / "key").exists():
        call("ssh-keygen", "-t", "ed25519", "-N", "", "-f", folder / "key")
    train, package = [sys.executable, "-m", "cps_train"], folder / "amd64.deb"
    call(*train, "package", model, "--arch=amd64", "--debian=13", "--broker=localhost", "-o", package)
    host = ["--hostname=north", "--user=anna", "--ssh-key", folder / "key.pub", f"--address={ADDRESS}/24"]
    call(*train, "flash", package, folder / "stock.img", *host, "-o", folder / "card.img")


def boot(folder: Path, port: int) -> subprocess.Popen:
    options = {
        "-accel": "tcg",
        "-cpu": "Nehalem",
        "-m": 1024,
        "-display": "none",
        "-serial": f"file:{folder}/console.log",
        "-kernel": folder / "root/vmlinuz",
        "-initrd": folder / "root/initrd.img",
        "-append": boot_file(folder / "card.img", "cmdline.txt").strip(),
        "-drive": f"file={folder}/card.img,format=raw,if=virtio,cache=unsafe",
        "-nic": f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-{ADDRESS}:22",
    }
    return subprocess.Popen(["qemu-system-x86_64", *(str(each) for pair in options.items() for each in pair)])


def check(folder: Path, port: int) -> bool:
    def on_card(command: str) -> subprocess.CompletedProcess:
        options = ["-oStrictHostKeyChecking=no", f"-oUserKnownHostsFile={os.devnull}", "-oBatchMode=yes"]
        options += ["-oConnectTimeout=30", "-i", folder / "key", "-p", port]
        return call("ssh", *options, "anna@127.0.0.1", "sudo sh", input=command, check=False)

    deadline = time.monotonic() + BOOT_SECONDS
    while on_card("test ! -e /var/cache/cps-edge.deb && journalctl -u cps-edge | grep Online").returncode:
        if time.monotonic() > deadline:
            sys.exit(f"The detector did not come online; see {folder}/console.log")
        time.sleep(15)
    found = {command: on_card(command) for command in CHECKS}
    passed = {
        command: done.returncode != 255 and done.stdout.strip() == CHECKS[command]  # 255 is ssh's own failure
        for command, done in found.items()
    }
    for command, done in found.items():
        print("ok    " if passed[command] else "FAILED", command, "->", repr(done.stdout.strip()))
    return all(passed.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path, nargs="?")
    args = parser.parse_args()
    folder = args.folder.resolve()
    folder.mkdir(exist_ok=True)
    if not (folder / "stock.img").exists():
        build_stock(folder)
    if not args.model:
        return
    make_card(folder, args.model)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with boot(folder, port) as machine:
        try:
            sys.exit(0 if check(folder, port) else 1)
        finally:
            machine.terminate()


if __name__ == "__main__":
    main()
