"""The systems that a package can be built for."""

from dataclasses import dataclass

from cps_edge.errors import UserError

MACHINES = {"arm64": "aarch64", "amd64": "x86_64", "armhf": "armv7l"}
PYTHONS = {12: "3.11", 13: "3.13"}
# PyPI has no compiled wheels for 32-bit ARM. Debian has these from release 13 on, and lacks only msgspec.
ARMHF_RELEASE = 13
ARMHF_LIBRARIES = {
    "cryptography": "python3-cryptography",
    "numpy": "python3-numpy",
    "onnxruntime": "python3-onnxruntime",
    "paho-mqtt": "python3-paho-mqtt",
    "protobuf": "python3-protobuf",
}

_GLIBC_MINORS = {12: 36, 13: 41}
_OLDEST_GLIBC_MINOR = 17
_UNSUPPORTED_32_BIT = {"armel", "armv6", "armv6l", "i386", "i686", "x86"}


@dataclass(frozen=True)
class Target:
    arch: str
    debian: int

    @property
    def python(self) -> str:
        return PYTHONS[self.debian]

    @property
    def platforms(self) -> list[str]:
        """Every wheel tag that loads there, newest first. pip does not infer the older ones."""
        machine = MACHINES[self.arch]
        minors = range(_GLIBC_MINORS[self.debian], _OLDEST_GLIBC_MINOR - 1, -1)
        tags = [*(f"manylinux_2_{minor}_{machine}" for minor in minors), f"manylinux2014_{machine}"]
        # A wheel that was built on the board itself has the plain tag.
        return [*tags, f"linux_{machine}"] if self.arch == "armhf" else tags


def debian_arch(name: str) -> str:
    """Debian's name for an architecture, given that or what `uname -m` prints."""
    for arch, machine in MACHINES.items():
        if name.lower() in (arch, machine):
            return arch
    if name.lower() in _UNSUPPORTED_32_BIT:
        raise UserError(
            f"there is no package for {name}. The only 32-bit system is armhf, which needs an ARMv7 "
            "processor; a Pi 1 or the first Zero has none"
        )
    raise UserError(f"there is no package for {name!r}; the architectures are {', '.join(MACHINES)}")
