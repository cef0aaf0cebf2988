"""The entry point of `cps-edge`."""

from collections.abc import Sequence

from cps_edge.cli.dispatch import dispatch

COMMANDS = {
    "run": "Score a broker's messages and publish verdicts and alerts.",
    "predict": "Score JSON lines from standard input.",
    "check": "Describe and self-test a model, and compare it with a broker's traffic.",
    "record": "Write a broker's traffic to a file that `cps-train fit` reads.",
    "replay": "Publish a recording.",
    "bench": "Measure a model on this machine.",
}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch("cps-edge", "cps_edge.cli", COMMANDS, argv)
