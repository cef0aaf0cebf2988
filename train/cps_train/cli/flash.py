"""`cps-train flash`: a Raspberry Pi OS image that comes up with the detector running."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cps_edge.errors import UserError
from cps_export.deploy.image import write_image
from cps_export.deploy.package import Package


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("package", type=Path, metavar="PACKAGE", help="the .deb from `cps-train package`")
    add("image", type=Path, metavar="IMAGE", help="a stock 64-bit Raspberry Pi OS .img or .img.xz; only read")
    add("--one-gateway", action="store_true", help="accept a package with a fixed id, for a single card")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.img",
        help="default: IMAGE's name with -cps, in this folder",
    )


def run(args: Namespace) -> None:
    package = Package.load(args.package)
    if package.gateway_id and not args.one_gateway:
        raise UserError(
            f"{args.package} fixes the id {package.gateway_id!r}, and gateways with one id throw each other "
            "off the broker; build it without an id, or add --one-gateway if the image is for a single card"
        )
    output = args.output or Path(args.image.name.removesuffix(".xz").removesuffix(".img") + "-cps.img")
    write_image(package, args.image, output)
    print(f"Wrote {output}. Put it on a card with Raspberry Pi Imager or dd.")
    if package.secret:
        print("It holds a password or key, so only you can read it.")
