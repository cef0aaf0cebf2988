"""Listening to a plant for a while, as `record` and `check` do."""

import logging
import time
from collections.abc import Generator, Sequence
from contextlib import closing

from msgspec.structs import replace

from cps_edge.config import Config
from cps_edge.input.assembler import Assembler
from cps_edge.input.formats.sparkplug import CERTIFICATES, KEPT_BIRTHS
from cps_edge.input.record import Message
from cps_edge.mqtt.client import Client, listen
from cps_edge.mqtt.failures import ConnectionFailed
from cps_edge.mqtt.topics import Outputs, overlap
from cps_edge.service.supervisor import Supervisor

log = logging.getLogger(__name__)


def listen_for(
    seconds: float, config: Config, filters: Sequence[str], *, session: str = ""
) -> Generator[list[Message], None, None]:
    """Batches of messages until the time is up, Ctrl-C or SIGTERM. The first has any kept births."""
    births = _kept_births(config) if any(overlap(each, "spBv1.0/#") for each in filters) else []
    nodes = Assembler(config.input) if config.input.rebirth else None
    batches = listen(config, filters, config.input.limits.payload_bytes, session=session)
    deadline = None
    with Supervisor() as supervisor, closing(batches):
        for messages in batches:
            if deadline is None:
                deadline = time.monotonic() + seconds
                log.info("Listening to %s.", ", ".join(filters))
                messages[:0] = births
            yield messages
            if nodes:
                nodes.assemble(messages, time.monotonic())
                _ask_for_births(config, nodes.intake.decoder.outgoing("", time.time(), final=False))
            if supervisor.stop_requested:
                log.info("Stopped by a signal.")
            if supervisor.stop_requested or time.monotonic() >= deadline:
                return


def _kept_births(config: Config) -> list[Message]:
    """Those that the gateway with this id has kept, and a Sparkplug-aware broker's."""
    found = []
    for tree, topic in ((Outputs(config.prefix, config.id).births + "/", KEPT_BIRTHS), (CERTIFICATES, None)):
        try:
            with Client(config, config.input.limits.payload_bytes) as client:
                client.subscribe([f"{tree}#"])
                while kept := [message for message in client.receive(0.2) if message.retained]:
                    found += [replace(each, topic=topic or each.topic) for each in kept]
        except ConnectionFailed as failure:  # If it is more than the ACL's doing, listening fails too.
            log.debug("No births from %s#: %s", tree, failure)
    return found


def _ask_for_births(config: Config, outgoing: list[Message]) -> None:
    if requests := [message for message in outgoing if not message.retained]:
        with Client(config) as client:
            for request in requests:
                client.publish(request.topic, request.payload, qos=0)
