"""The text of a notification, made to fit its service."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from cps_train.console import words
from cps_train.console.incidents import Incident

MOST_LISTED = 10
SMS_BYTES = 160
_LONGEST_QUOTE = 300
_MARKUP = "<>[]*`~|@&\\"
_FULL_WIDTH = {ord(each): ord(each) + 0xFEE0 for each in _MARKUP}


class Notice(NamedTuple):
    title: str
    body: str

    @property
    def size(self) -> int:
        """In bytes, with the title, and with two for a line's end. No service counts more."""
        text = f"{self.title}\n{self.body}"
        return len(text.encode()) + text.count("\n")


def compose(listed: Sequence[Incident], total: int, link: str, room: int) -> Notice:
    """With as many of the listed incidents as fit. The worst one's name and a link are the last to go."""
    more = f" (and {total - 1:,} more)" * (total > 1)
    heading = _heading(listed[0])
    paragraphs = [_paragraph(each, link) for each in listed]
    for count in range(len(listed), 0, -1):
        rest = [f"And {total - count:,} more: {link}/"] * (total > count)
        if (notice := Notice(heading + more, "\n\n".join(paragraphs[:count] + rest))).size <= room:
            return notice
    address = _address(listed[0], link) if total == 1 else f"{link}/"
    body = address if len(address) < room / 2 else "See the console."
    spare = max(0, room - Notice(more, body).size)
    return Notice(heading.encode()[:spare].decode(errors="ignore") + more, body)


def _heading(incident: Incident) -> str:
    about = f"{_inert(incident.source)}: {_inert(words.title(incident.alert))}"
    return f"{incident.severity.capitalize()}: {about}"


def _paragraph(incident: Incident, link: str) -> str:
    started = datetime.fromtimestamp(incident.started).astimezone().strftime("%d %b %H:%M:%S %Z")
    lines = (
        _heading(incident),
        _inert(words.summary(incident.alert)),
        _inert(words.check_first(incident.alert)),
        f"It began {started}{', and has ended' * (incident.ended is not None)}.",
        _address(incident, link),
    )
    return "\n".join(filter(None, lines))


def _address(incident: Incident, link: str) -> str:
    """An incident that could not be stored has no page."""
    return f"{link}/incidents/{incident.id}" if incident.id else f"{link}/"


def _inert(text: str) -> str:
    """Chat services make links, mentions and markup of plain text, each by rules of its own."""
    text = text[:_LONGEST_QUOTE].translate(_FULL_WIDTH)
    return re.sub(r"(?i)(?<=:)(?=//)|(?<=www)(?=\.)", " ", text)
