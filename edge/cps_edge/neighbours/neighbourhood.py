"""All the sources that vouch for each other."""

from collections.abc import Iterator, Sequence
from math import inf, isnan, nan

from cps_edge.detect.judgement import Judgement
from cps_edge.detect.mutes import Mute
from cps_edge.input.clock import utc_offset
from cps_edge.input.record import Record
from cps_edge.model.manifest import UNKNOWN, Manifest
from cps_edge.neighbours.witnesses import Party, Slot, link_error

Saved = dict[str, dict[str, tuple[float, float]]]
"""By source and field, the latest value and its time."""


class Neighbourhood:
    def __init__(self, manifest: Manifest) -> None:
        self.parties: dict[str, Party] = {}
        self.users: dict[str, list[Party]] = {}
        """For each source, the others whose links use it."""
        self.latest = -inf
        """The time of the latest record of any party."""
        self.zone = site_zone(manifest)
        routes = manifest.plan.routes if manifest.plan else ()
        self._leads = {source: route.lead for route in routes if route.lead for _, source in route.topics}
        self._kinds = {name: kind for kind in manifest.kinds for name in kind.baselines}
        self._first_link = {id(kind): kind.graph_checks for kind in manifest.kinds}
        for name, kind in self._kinds.items():
            if witnesses := kind.baselines[name].witnesses:
                party = self._party(name)
                party.witnesses = [self.slot(each.source, each.field) for each in witnesses]
                for other in dict.fromkeys(each.source for each in witnesses if each.source != name):
                    self.users.setdefault(other, []).append(party)

    def slot(self, source: str, field: str) -> Slot:
        """The slot of a witness. It is never filled if the model no longer has that field."""
        names = [each.name for each in self._kinds[source].fields] if source in self._kinds else []
        if field not in names:
            return Slot()
        return self._party(source).fields.setdefault(names.index(field), Slot())

    def look_up(
        self, party: Party, record: Record, judgement: Judgement, keeps_step: bool, mutes: Sequence[Mute]
    ) -> None:
        """Note a record's values, and give it the errors of its links.

        Records are lined up by the gateway's clock. Only in a backlog is there nothing but their own.
        """
        if keeps_step and not record.trusted:
            party.lead = record.time - record.arrived
        time = self.latest = record.time - (party.lead if record.timed and not record.trusted else 0.0)
        party.note(judgement.values, time)
        if party.witnesses:
            local = time + record.shift + (utc_offset(self.zone, time) if self.zone else 0.0)
            inputs, first = party.inputs(time, local), self._first_link[id(party.kind)]
            judgement.surging = party.surging() if party.rare else ()
            judgement.linked = linked = [(nan, 1.0)] * (len(party.kind.checks) - first)
            for link in party.outline.links:
                linked[link.check - first] = link_error(link, inputs, party.beyond)
        party.time = time
        for mute in mutes:
            if mute.covers(party.name, UNKNOWN) and mute.in_force(record.arrived):
                party.withdraw(mute.field)

    def related(self, source: str, field: str) -> set[tuple[str, str]]:
        """The fields that share a check with this one, on its own source or on others."""
        found = {(source, field)}
        for party in (*filter(None, [self.parties.get(source)]), *self.users.get(source, ())):
            for link in party.outline.links:
                places = {(name, own) for name, own, *_ in link.involved(party.outline.witnesses)}
                found |= places if (source, field) in places else set()
        return found

    def saved(self) -> Saved:
        return {
            name: {
                party.kind.fields[i].name: (e.value, e.time) for i, e in party.fields.items() if e.time > 0
            }
            for name, party in self.parties.items()
        }

    def restore(self, saved: Saved) -> None:
        for name, slot, field in self._slots():
            if known := saved.get(name, {}).get(field):
                slot.note(*known)

    def _slots(self) -> Iterator[tuple[str, Slot, str]]:
        for name, party in self.parties.items():
            yield from ((name, slot, party.kind.fields[index].name) for index, slot in party.fields.items())

    def _party(self, name: str) -> Party:
        if name not in self.parties:
            kind = self._kinds[name]
            self.parties[name] = Party(name, kind, kind.baselines[name], self._leads.get(name, 0.0))
        return self.parties[name]


def site_zone(manifest: Manifest) -> str | None:
    zones = (kind.context.timezone for kind in manifest.kinds if kind.context)
    return (manifest.plan and manifest.plan.timezone) or next(filter(None, zones), None)


def count_unchecked(party: Party, judgement: Judgement) -> None:
    """Count the records in which none of a field's links could be worked out."""
    checks, first = party.kind.checks, len(party.kind.checks) - len(judgement.linked)
    links, linked = party.outline.links, judgement.linked
    off = [checks[each.check].fields[0] for each in links if isnan(linked[each.check - first][0])]
    on = off and {checks[each.check].fields[0] for each in links if not isnan(linked[each.check - first][0])}
    party.unchecked = {field: party.unchecked.get(field, 0) + 1 for field in off if field not in on}
