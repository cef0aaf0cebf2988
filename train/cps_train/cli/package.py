"""`cps-train package`: one .deb that installs on a gateway with no network."""

import logging
import shlex
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cps_edge.cli.broker_options import add_listening_options, config_from
from cps_edge.config import VERSION
from cps_edge.errors import UserError
from cps_edge.model.session import Model
from cps_edge.stored import read_toml
from cps_export.deploy.package import build_package
from cps_export.deploy.runtime import collect_runtime
from cps_export.deploy.settings import gather_settings
from cps_export.deploy.target import PYTHONS, debian_arch

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the file from `cps-train export --onnx`")
    add("--arch", default="arm64", help="the gateway's architecture: arm64 (default), amd64 or armhf")
    add("--debian", type=int, choices=PYTHONS, help="build a smaller package, for this Debian release only")
    add(
        "--wheels", type=Path, metavar="FOLDER", help="take the gateway's wheels from here, not from an index"
    )
    add(
        "--id",
        metavar="NAME",
        help="the name of the one gateway that this is for (default: each has its own)",
    )
    add("--trust", metavar="KEY.pub", help="let the gateway take models and mutes that this key has signed")
    add("-o", "--output", type=Path, metavar="FILE.deb", help="default: cps-edge_VERSION_ARCH.deb")
    add_listening_options(parser)


def run(args: Namespace) -> None:
    arch = debian_arch(args.arch)
    if args.output and (args.output.suffix.lower() != ".deb" or not args.output.parent.is_dir()):
        raise UserError(f"the output must be a .deb file in a folder that exists, and {args.output} is not")
    keep_id = bool(args.id or (args.config and "id" in read_toml(args.config, VERSION)))
    if not keep_id:
        args.id = "gateway"  # The default is this desktop's host name, which need not be a valid id.
    config = config_from(args)
    settings = gather_settings(config, keep_id=keep_id)
    model = Model.load(args.model)
    now = int(time.time())
    for mute in config.mutes_in_force():
        mute.check_against(model.manifest)

    log.info("Fetching the libraries for %s", arch)
    runtime = collect_runtime(
        arch, [args.debian] if args.debian else PYTHONS, args.wheels, orders=bool(config.trust)
    )
    log.info("Packing")
    package = build_package(args.model.read_bytes(), settings, runtime, now)
    output = args.output or Path(package.file_name)
    package.save(output)

    releases = " and ".join(map(str, runtime.releases))
    print(
        f"Wrote {output} ({len(package.content) / 1e6:.1f} MB) for Debian {releases}: "
        f"model {model.id}, broker {config.address}."
    )
    if package.secret:
        print("It holds a password or key. Keep it from others, and delete stray copies.")
    install = "apt install ./" if runtime.from_debian else "dpkg -i "
    print(f"On the gateway: sudo {install}{shlex.quote(output.name)}")
