"""A copy of a Raspberry Pi OS image that installs a package on its first boot.

The gateway's own dpkg does the installing, so the result is the same as by hand, and can be upgraded.
"""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from cps_edge.errors import UserError
from cps_edge.files import replacing
from cps_export.deploy import disk
from cps_export.deploy.deb import File, parse_fields
from cps_export.deploy.ext4 import Ext4
from cps_export.deploy.package import UNIT, Package, shipped_file
from cps_export.deploy.target import PYTHONS, debian_arch

log = logging.getLogger(__name__)

_INSTALLER = "cps-edge-install.service"
_ENABLED = "/etc/systemd/system/multi-user.target.wants"
# For the package, its unpacked files and their byte-code, even before the system has spread over the card.
_ROOM = 256 << 20


def write_image(package: Package, stock: Path, output: Path) -> None:
    _check_paths(stock, output)
    # The system's own temporary folder is often too small for an image.
    with replacing(output) as draft, TemporaryDirectory(prefix=".cps-flash-", dir=output.parent) as folder:
        root_file = Path(folder, "root.ext4")
        root = Ext4(root_file)
        log.info("Copying %s", stock)
        draft.touch(package.mode, exist_ok=False)
        disk.split(stock, draft, root_file)
        _check_system(root, package, stock)
        log.info("Adding the package")
        root.grow(root_file.stat().st_size + _ROOM)
        _add_package(root, package)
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


def _check_system(root: Ext4, package: Package, stock: Path) -> None:
    """Refuse now what dpkg would refuse on the first boot, where nobody is watching."""
    entries = map(parse_fields, root.read("/var/lib/dpkg/status").decode(errors="replace").split("\n\n"))
    installed = {each["Package"]: each for each in entries if each.get("Status", "").endswith(" installed")}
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
    if missing := [name for name in package.needs if name not in installed]:
        suited = [
            f"--debian {release}" for release, python in PYTHONS.items() if f"python{python}" in installed
        ]
        advice = "use Raspberry Pi OS based on Debian 12 or 13"
        if suited and missing[0].startswith("python"):
            advice = f"build the package with {suited[0]}"
        raise UserError(f"the package needs {', '.join(missing)}, which {stock} lacks; {advice}")


def _add_package(root: Ext4, package: Package) -> None:
    root.write("/var/cache/cps-edge.deb", File(package.content, 0o600))
    units = {f"/{UNIT}": package.unit, f"/etc/systemd/system/{_INSTALLER}": shipped_file(_INSTALLER)}
    for path, content in units.items():
        root.write(path, File(content))
        root.link(f"{_ENABLED}/{path.rpartition('/')[2]}", path)
