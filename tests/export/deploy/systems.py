"""Stand-ins for a gateway, all inside scratch folders: a dpkg root, an ARM root and a Pi-like image."""

import json
import os
import platform
import subprocess
import sys

import pytest

from cps_export.deploy.target import PYTHONS
from tests.brokers import program

MIB = 1 << 20
BOOT_START = 4 * MIB
ROOT_START = 44 * MIB
CODE_NAMES = {12: "bookworm", 13: "trixie"}
KERNEL_LINE = "console=tty1 root=PARTUUID=1234abcd-02 rootfstype=ext4 fsck.repair=yes rootwait"
STOCK_PACKAGES = ("dpkg", "init-system-helpers", "libc6", "libgcc-s1", "libstdc++6", "systemd", "zlib1g")
CPU_PARTS = {"cortex-a7": "0xc07", "cortex-a53": "0xd03", "cortex-a72": "0xd08"}
QEMUS = {"arm64": "qemu-aarch64-static", "armhf": "qemu-arm-static"}
CPU_FEATURES = {
    "arm64": "fp asimd evtstrm crc32 cpuid\nCPU architecture: 8",
    "armhf": "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32\nCPU architecture: 7",
}


def call(name, *arguments, check=True, **options):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    options["env"] = os.environ | {"PATH": path} | options.get("env", {})
    options.setdefault("input", "")
    done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def labels(model, recording, launcher=(sys.executable, "-m", "cps_edge")):
    answer = call(*launcher, "predict", "--model", model, input=recording)
    return [json.loads(line)["label"] for line in answer.stdout.splitlines()]


class DebianRoot:
    """A folder that dpkg takes for a system with the stock packages. Scripts run outside it, by DPKG_ROOT."""

    def __init__(self, path, *, arch="amd64", python="python3.11", host="north", also=()):
        self.path = path
        self.config = path / "etc/cps-edge/config.toml"
        for folder in ("etc/systemd/system/multi-user.target.wants", "usr/lib/systemd/system", "usr/bin"):
            (path / folder).mkdir(parents=True)
        for folder in ("var/cache", "var/lib/dpkg/info", "var/lib/dpkg/updates"):
            (path / folder).mkdir(parents=True)
        (path / "etc/hostname").write_text(f"{host}\n")
        (path / "usr/bin" / python).symlink_to(f"/usr/bin/{python}")
        entry = "Status: install ok installed\nVersion: 1\nMaintainer: none\nDescription: stock"
        names = [*STOCK_PACKAGES, python, *also]
        status = "".join(f"Package: {name}\nArchitecture: {arch}\n{entry}\n\n" for name in names)
        (path / "var/lib/dpkg/status").write_text(status)
        for name in names:
            (path / f"var/lib/dpkg/info/{name}.list").touch()
        # dpkg removes the folders that it empties unless another package has them too.
        folders = [f"/{each.relative_to(path)}\n" for each in path.rglob("*") if each.is_dir()]
        (path / "var/lib/dpkg/info/dpkg.list").write_text("".join(["/.\n", *folders]))

    def dpkg(self, *arguments, **options):
        """Standard input is empty, so any question would fail the call."""
        program("systemd-sysusers")
        if call("dpkg", "--print-architecture").stdout.strip() != "amd64":
            pytest.skip("this machine's dpkg is not for amd64")
        scratch = [f"--root={self.path}", f"--log={os.devnull}", "--force-script-chrootless,not-root"]
        return call("dpkg", *scratch, *arguments, **options)

    def files(self):
        found = (each for each in self.path.rglob("*") if each.is_symlink() or each.is_file())
        return {str(each.relative_to(self.path)) for each in found}


class ArmRoot:
    """Debian's Python for ARM, fetched with apt state of its own and run under qemu."""

    def __init__(self, folder, debian=12, arch="arm64"):
        self.path = folder / "root"
        self.arch = arch
        self.interpreter = f"python{PYTHONS[debian]}"
        self._state = state = folder / "apt"
        for part in (state / "lists/partial", state / "archives/partial", self.path / "usr/lib"):
            part.mkdir(parents=True)
        if debian >= 13:
            (self.path / "lib").symlink_to("usr/lib")
        (state / "status").touch()
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (state / "sources.list").write_text(
            f"deb [signed-by={keys}] {debian_mirror()} {CODE_NAMES[debian]} main"
        )
        # Read in place of the machine's own settings, whose hooks would act on the machine.
        (state / "apt.conf").write_text(
            f'Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";\n'
            f'Dir::Etc::sourcelist "{state}/sources.list"; Dir::Etc::sourceparts "-";\n'
            f'APT::Architecture "{arch}"; #clear APT::Architectures; APT::Architectures {{ "{arch}"; }};\n'
            "#clear APT::Update; #clear DPkg;\n"
        )
        self._apt("update")
        self.add(self.interpreter, "libstdc++6")

    def add(self, *names, dependencies=True):
        before = set(self._state.glob("archives/*.deb"))
        install = ["install", "--yes", "--download-only", "--no-install-recommends"]
        self._apt(*(install if dependencies else ["download"]), *names)
        for package in set(self._state.glob("archives/*.deb")) - before:
            self.unpack(package)

    def _apt(self, *arguments):
        settings = ["--config-file", self._state / "apt.conf"]
        done = call("apt-get", *settings, *arguments, check=False, cwd=self._state / "archives")
        if done.returncode:
            pytest.skip(f"apt cannot download {self.arch} packages: {done.stderr.strip()}")

    def unpack(self, package):
        call("dpkg-deb", "--extract", package, self.path)

    def python(self, cpu, qemu=None):
        qemu = qemu or [QEMUS[self.arch]]
        # Older qemu shows the host's cpuinfo, on which onnxruntime crashes.
        (self.path / "proc").mkdir(exist_ok=True)
        features = f"Features\t: {CPU_FEATURES[self.arch]}\nCPU implementer\t: 0x41"
        cores = (
            f"processor\t: {n}\n{features}\nCPU part\t: {CPU_PARTS[cpu]}\n\n" for n in range(os.cpu_count())
        )
        (self.path / "proc/cpuinfo").write_text("".join(cores))
        return [
            program(qemu[0]),
            *qemu[1:],
            "-cpu",
            cpu,
            "-L",
            self.path,
            self.path / "usr/bin" / self.interpreter,
            "-S",
        ]

    def launcher(self, cpu):
        return [*self.python(cpu), "-I", self.path / "usr/bin/cps-edge"]


def debian_mirror():
    """Where this machine gets its own release from."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    found = call(
        "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", f"Release: {release}"
    )
    return found.stdout.split()[0] if found.stdout else pytest.skip("apt knows no mirror of Debian")


def stock_image(folder, debian=12, **system):
    """Raspberry Pi OS's partitions and first-boot files in small, with next to no room on the root."""
    system = {"python": f"python{PYTHONS[debian]}", "also": ("network-manager", "userconf-pi")} | system
    root = DebianRoot(folder / "stock", **system)
    for name in (
        "etc/NetworkManager/system-connections",
        "etc/ssh/sshd_config.d",
        "etc/sudoers.d",
        "home/pi",
    ):
        (root.path / name).mkdir(parents=True)
    (root.path / "usr/share/zoneinfo").mkdir(parents=True)
    for name, text in {
        "etc/hosts": "127.0.0.1\tlocalhost\n\n127.0.1.1\t\traspberrypi\n",
        "etc/passwd": "root:x:0:0:root:/root:/bin/bash\npi:x:1000:1000:,,,:/home/pi:/bin/bash\n",
        "etc/group": "root:x:0:\noperator:x:37:\npi:x:1000:\n",
        "usr/share/zoneinfo/iso3166.tab": "# ISO 3166\nDE\tGermany\nGB\tBritain (UK)\n",
        "var/cache/ballast": "x" * 10 * MIB,
    }.items():
        (root.path / name).write_text(text)
    image = folder / "stock.img"
    image.touch()
    os.truncate(image, ROOT_START + 16 * MIB)
    partitions = f"start=4MiB, size=40MiB, type=c\nstart={ROOT_START // 512}, type=83\n"
    call("sfdisk", image, input=f"label: dos\nlabel-id: 0x1234abcd\n{partitions}")
    call("mkfs.vfat", "-F", 32, "-n", "bootfs", "--offset", BOOT_START // 512, image, 40 * 1024)
    boot_files, features = {"cmdline.txt": f"{KERNEL_LINE}\n"}, "^huge_file,^64bit"
    if debian >= 13:
        boot_files |= {
            "meta-data": "dsmode: local\n",
            "user-data": "#cloud-config\n",
            "network-config": "#\n",
        }
        features += ",orphan_file"
    for name, text in boot_files.items():
        call("mcopy", "-i", f"{image}@@{BOOT_START}", "-", f"::{name}", input=text)
    layout = ["-b", 4096, "-O", features, "-E", f"offset={ROOT_START}", "-L", "rootfs"]
    call("mkfs.ext4", "-F", *layout, "-d", root.path, image, "16M")
    return image


def debugfs(image, request):
    return call("debugfs", "-R", request, f"{image}?offset={ROOT_START}").stdout


def boot_file(image, name):
    """None if there is no such file."""
    done = call("mtype", "-i", f"{image}@@{BOOT_START}", f"::{name}", check=False)
    return None if done.returncode else done.stdout
