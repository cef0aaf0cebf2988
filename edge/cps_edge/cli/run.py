"""`cps-edge run`: score a broker's messages until told to stop."""

import os
from argparse import ArgumentParser, Namespace

from cps_edge.cli.broker_options import add_listening_options, config_from
from cps_edge.cli.input_options import add_model_option
from cps_edge.service.supervisor import Supervisor


def add_arguments(parser: ArgumentParser) -> None:
    add_model_option(parser)
    parser.add_argument("--id", metavar="NAME", help="this gateway's name in topics (default: the host name)")
    parser.add_argument("--verdicts", choices=["all", "attacks"], help="which to publish (default: all)")
    parser.add_argument("--trust", metavar="KEY.pub", help="take models and mutes that this key has signed")
    add_listening_options(parser)


def run(args: Namespace) -> None:
    # numpy would start a spinning thread for each core, and the gateway never gives them work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with Supervisor(reloads=True) as supervisor:
        # Loading onnxruntime is most of the start, and a signal that comes meanwhile must find its handler.
        from cps_edge.service.gateway import Gateway

        Gateway(lambda: config_from(args), supervisor).run()
