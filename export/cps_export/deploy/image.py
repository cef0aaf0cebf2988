"""A copy of a Raspberry Pi OS image that installs a package on its first boot.

The gateway's own dpkg does the installing, so the result is the same as by hand, and can be upgraded.
"""

import logging
import stat
from collections.abc import Mapping
from pathlib import Path

from cps_edge.errors import UserError
from cps_export.deploy import disk, ext4, fat, programs
from cps_export.deploy.deb import File, parse_fields
from cps_export.deploy.ext4 import Ext4
from cps_export.deploy.fat import Fat
from cps_export.deploy.first_boot import enable_unit, set_up
from cps_export.deploy.host import Host
from cps_export.deploy.output import drafting
from cps_export.deploy.package import Package, shipped_file
from cps_export.deploy.target import PYTHONS, debian_arch

log = logging.getLogger(__name__)

_INSTALLER = "cps-edge-install.service"
# For the package, its unpacked files and their byte-code, even before the system has spread over the card.
_ROOM = 256 << 20


def check_programs(*, boot_partition: bool) -> None:
    needs = {"e2fsprogs 1.47 or newer": ext4.TOOLS, **({"mtools": fat.TOOLS} if boot_partition else {})}
    if missing := [name for name, tools in needs.items() if not all(map(programs.find, tools))]:
        raise UserError(
            f"editing an image needs {' and '.join(missing)}: `sudo apt install e2fsprogs mtools` on "
            "Debian 12, Ubuntu 24.04 or later. On Windows, run this command in one of those under WSL"
        )


def write_image(package: Package, host: Host, stock: Path, output: Path) -> None:
    _check_paths(stock, output)
    _check_e2fsprogs(stock)
    # An input that others cannot read may be an earlier output, whose secrets are copied along.
    private = package.secret or bool(host.wifi) or not stock.stat().st_mode & stat.S_IROTH
    with drafting(output, private=private) as draft:
        root_file = draft.with_name("root.ext4")
        root = Ext4(root_file)
        log.info("Copying %s", stock)
        layout = disk.split(stock, draft, root_file)
        installed = _installed_packages(root)
        _check_system(installed, package, stock)
        log.info("Adding the package")
        root.grow(root_file.stat().st_size + _ROOM)
        root.write("/var/cache/cps-edge.deb", File(package.content, 0o600))
        enable_unit(root, f"/etc/systemd/system/{_INSTALLER}", shipped_file(_INSTALLER))
        if host:
            set_up(host, Fat(draft, layout.boot_start), root, installed)
        root.check()
        disk.join(draft, root_file)


def _check_paths(stock: Path, output: Path) -> None:
    if not stock.is_file():
        raise UserError(f"{stock} is not a file; give the stock .img or .img.xz file")
    if output.suffix.lower() != ".img" or (output.exists() and not output.is_file()):
        raise UserError(
            f"the output must be an ordinary file ending in .img, and {output} is not; "
            "write that file to the card with Raspberry Pi Imager or dd"
        )
    if not output.parent.is_dir():
        raise UserError(f"the folder {output.parent} does not exist")
    if output.exists() and output.samefile(stock):
        raise UserError(f"{stock} is the input, which is never changed; name another file with -o")


def _check_e2fsprogs(stock: Path) -> None:
    needed, found = ext4.version_needed(disk.root_header(stock, ext4.HEADER_SIZE)), ext4.version_installed()
    if found < needed:
        raise UserError(
            f"{stock} needs e2fsprogs {'.'.join(map(str, needed))} or newer, and this system has "
            f"{'.'.join(map(str, found))}; use Debian 12, Ubuntu 24.04 or later"
        )


def _installed_packages(root: Ext4) -> dict[str, dict[str, str]]:
    entries = map(parse_fields, root.read("/var/lib/dpkg/status").decode(errors="replace").split("\n\n"))
    return {each["Package"]: each for each in entries if each.get("Status", "").endswith(" installed")}


def _check_system(installed: Mapping[str, Mapping[str, str]], package: Package, stock: Path) -> None:
    """Refuse now what dpkg would refuse on the first boot, where nobody is watching."""
    if "dpkg" not in installed:
        raise UserError(f"{stock} holds no Debian system on its second partition")
    try:
        arch = debian_arch(installed["dpkg"]["Architecture"])
    except UserError as error:
        raise UserError(f"cannot use {stock}: {error}") from None
    if arch != package.arch:
        raise UserError(
            f"the package is for {package.arch} and {stock} for {arch}; build it with --arch {arch}"
        )
    advice = "use Raspberry Pi OS based on Debian 12 or 13"
    if not any(python in installed for python in package.pythons):
        for release, version in PYTHONS.items():
            if f"python{version}" in installed:
                advice = f"build the package with --debian {release}"
        raise UserError(f"the package needs {' or '.join(package.pythons)}, which {stock} lacks; {advice}")
    if missing := [name for name in package.needs if name not in installed]:
        raise UserError(
            f"the package needs {', '.join(missing)}, which {stock} lacks; "
            "start the gateway from the stock image, and install the package there with apt"
        )
