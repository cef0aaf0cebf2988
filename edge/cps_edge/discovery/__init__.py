"""Working out, from a site's messages, the settings that read them."""

from collections.abc import Iterable

from cps_edge.discovery.sampling import Sampler
from cps_edge.discovery.survey import Discovered, survey
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings

__all__ = ["Discovered", "discover"]


def discover(messages: Iterable[Message], given: InputSettings) -> Discovered:
    """Takes one pass, in bounded memory. What is `given` overrules what is found."""
    sampler = Sampler(given.limits.payload_bytes)
    sampler.take(messages)
    return survey(sampler, given)
