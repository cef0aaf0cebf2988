"""From the sample of each topic to the settings that read the site, and what the user should know of them."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cps_edge.discovery.devices import find_naming
from cps_edge.discovery.evidence import has_clock, read, with_good_codes
from cps_edge.discovery.filters import generalise, trees
from cps_edge.discovery.sampling import MOST_TOPICS, Sampler
from cps_edge.discovery.shapes import ANNOUNCEMENT, PRESENCE_ONLY, Shape, shape_of
from cps_edge.errors import printable
from cps_edge.input.formats.json import PLAIN
from cps_edge.input.formats.sparkplug import SPARKPLUG_TOPICS
from cps_edge.input.paths import topic_pattern
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import OPC_UA, InputSettings, Mapping

_VOTES = 25
"""The messages of a topic whose shape and time are worked out."""
_MOST_CODED = 2000
"""The messages of a shape whose quality codes are counted."""
_MOST_FINDINGS = 30
_DIGITS = bytes.maketrans(b"123456789", b"000000000")


class Discovered(NamedTuple):
    input: InputSettings
    """The user's settings, which overrule, and then those that were found."""
    filters: tuple[str, ...]
    """Whole trees that cover the telemetry topics."""
    findings: tuple[str, ...]
    """Sentences for the user."""
    holds: dict[str, str]
    """What each topic seems to hold."""


def survey(sampler: Sampler, given: InputSettings) -> Discovered:
    return _Survey(sampler, given).conclude()


class _Survey:
    def __init__(self, sampler: Sampler, given: InputSettings) -> None:
        self._sampler, self._given = sampler, given
        self._samples = {topic: sampler.topics[topic].messages for topic in sorted(sampler.topics)}
        self._holds: dict[str, str] = {}
        self._found: dict[str, Mapping | None] = {}
        self._reserved: list[str] = []
        """Telemetry topics that need no mapping from here."""
        self._particular: set[str] = set()
        self._zoneless: set[str] = set()
        self._notes: dict[str, list[str]] = defaultdict(list)
        """The topics of which each thing is to be said."""

    def conclude(self) -> Discovered:
        given = self._given
        self._sort_topics()
        self._settle_quality()
        for topic, mapping in self._found.items():
            self._found[topic] = mapping and self._complete(topic, mapping)
        mappings, ignored = generalise(self._found, self._particular, self._reserved)
        settings = replace(given, mapping=(*given.mapping, *mappings), ignore=(*given.ignore, *ignored))
        if given.format == "json" and any(topic.startswith("spBv1.0/") for topic in self._reserved):
            settings = replace(settings, format="sparkplug")
        telemetry = [*self._reserved, *(topic for topic, mapping in self._found.items() if mapping)]
        return Discovered(settings, trees(telemetry), self._findings(), self._holds)

    def _sort_topics(self) -> None:
        ignored = topic_pattern(self._given.ignore).fullmatch
        mappings = [(topic_pattern([each.topic]).fullmatch, each) for each in self._given.mapping]
        for topic, messages in self._samples.items():
            if ignored(topic):
                self._holds[topic] = "what the config ignores"
            elif topic.startswith(SPARKPLUG_TOPICS):
                self._holds[topic] = "Sparkplug B"
                self._reserved += [] if topic.startswith("$") else [topic]
            elif mapping := next((each for matches, each in mappings if matches(topic)), None):
                self._holds[topic] = "what the config maps"
                self._reserved.append(topic)
                self._check(topic, list(read(messages, mapping, self._given)), mapping)
            elif not messages:
                self._holds[topic] = "payloads too large to examine"
                self._reserved.append(topic)
                self._notes["payloads too large to examine; see input.limits.payload_bytes"].append(topic)
            else:
                self._take_shape(topic, _usual_shape(messages))

    def _take_shape(self, topic: str, shape: Shape) -> None:
        self._holds[topic], self._found[topic] = shape.description, shape.mapping
        if shape.zoneless:
            self._zoneless.add(topic)
        if self._given.format not in ("json", "sparkplug") and shape is not ANNOUNCEMENT:
            self._found[topic] = Mapping(format=self._given.format)
        elif shape.mapping is None:
            self._notes[f"ignored, as {shape.description}; a mapping would have it read"].append(topic)
            if shape not in (ANNOUNCEMENT, PRESENCE_ONLY):
                self._particular.add(topic)

    def _settle_quality(self) -> None:
        """Topics of one shape are taken together, since one of them may have been bad all along."""
        alike: dict[str, list[str]] = defaultdict(list)
        for topic, mapping in self._found.items():
            if mapping and mapping.quality and mapping.good != OPC_UA:
                alike[repr((trees([topic]), mapping))].append(topic)
        for topics in alike.values():
            messages = _spread([each for topic in topics for each in self._samples[topic]], _MOST_CODED)
            mapping, codes = with_good_codes(messages, self._found[topics[0]] or PLAIN, self._given)
            self._found |= dict.fromkeys(topics, mapping)
            if codes:
                seen = f"`{mapping.quality}` holds {json.dumps(codes)}, and {json.dumps(codes[0])} is taken"
                self._notes[f"{seen} for good quality; if that is wrong, set `good` in a mapping"] += topics

    def _complete(self, topic: str, mapping: Mapping) -> Mapping:
        messages = self._samples[topic]
        voters, zoneless = _spread(messages, _VOTES), topic in self._zoneless
        if mapping.time and not has_clock(voters, mapping, self._given, zoneless=zoneless):
            seen = f"`{mapping.time}` seems to be local time or no date, so the time of arrival is used"
            self._notes[f"{seen}; to use it, set `time` in a mapping"].append(topic)
            mapping = replace(mapping, time=())
        readings = list(read(messages, mapping, self._given))
        self._check(topic, readings, mapping)
        naming = find_naming([each for each in readings if not each.error], mapping)
        if naming.paths:
            source = "/".join(f"{{{path}}}" for path in ("topic", *naming.paths))
            self._notes[f'several devices, told apart by source = "{source}"'].append(topic)
            self._particular.add(topic)
            return replace(mapping, source=(source, "{topic}"))
        for path in naming.doubtful:
            seen = f"`{path}` changes, but not as if devices took turns, so this is one source"
            self._notes[f'{seen}; if they do, set source = "{{topic}}/{{{path}}}" in a mapping'].append(topic)
        return mapping

    def _check(self, topic: str, readings: Sequence[Reading], mapping: Mapping) -> None:
        errors = [each.error for each in readings if each.error]
        if len(errors) * 10 > len(readings):
            share = "no message" if len(errors) == len(readings) else "not every message"
            self._notes[f"{share} can be read ({errors[0]}); give it a mapping, or `ignore` it"].append(topic)
        elif readings and all(value is None for each in readings for value in each.values.values()):
            remedy = "check `quality` and `good`" if mapping.quality else "check `values` and `value`"
            self._notes[f"every value is missing; {remedy} in its mapping"].append(topic)

    def _findings(self) -> tuple[str, ...]:
        # What loses data comes first, so that it is never among those cut off.
        notes = sorted(self._notes.items(), key=lambda note: not note[0].startswith("every value"))
        findings = [printable(f"{_some(topics)}: {text}.") for text, topics in notes[:_MOST_FINDINGS]]
        if rest := [topic for _, topics in notes[_MOST_FINDINGS:] for topic in topics]:
            findings.append(f"{_some(rest)}: further findings, which are not shown.")
        if count := self._sampler.passed_over:
            findings.append(
                f"{count:,} messages were not examined, as their topics are unusable or beyond the first "
                f"{MOST_TOPICS:,}; record fewer with --topic."
            )
        return tuple(findings)


def _usual_shape(messages: Sequence[Message]) -> Shape:
    """The commonest one that holds telemetry: a keep-alive says nothing of a topic."""
    # Payloads that differ only in their digits have one shape.
    voters = _spread(messages, _VOTES)
    alike = {each.payload.translate(_DIGITS): each for each in voters}
    known = {skeleton: shape_of(each) for skeleton, each in alike.items()}
    shapes = [known[each.payload.translate(_DIGITS)] for each in voters]
    shapes = [each for each in shapes if each.mapping] or shapes
    counts = Counter(map(repr, shapes))
    return max(shapes, key=lambda shape: counts[repr(shape)])


def _spread(messages: Sequence[Message], most: int) -> Sequence[Message]:
    return messages if len(messages) <= most else random.Random(0).sample(messages, most)


def _some(topics: Sequence[str]) -> str:
    return ", ".join(topics[:3]) + (f" and {len(topics) - 3:,} more" if len(topics) > 3 else "")
