"""An incident's records, and what a model makes of them when they are played to it again."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.incident import Incident
from cps_edge.alerts.lessons import Lessons, Sign
from cps_edge.detect.verdict import Verdict
from cps_edge.errors import BadInput, UserError
from cps_edge.input.clock import parse_time
from cps_edge.input.plan import ROOTS, is_command_topic, stem
from cps_edge.input.record import Record
from cps_edge.input.recording import REF_KEY, SOURCE_KEY, TIME_KEY, line_batches, read_recording
from cps_edge.model.manifest import Manifest
from cps_edge.model.session import Model
from cps_edge.pipeline import Result
from cps_edge.routing import Router
from cps_train.evaluation.judging import as_record, training_pipeline


class UnteachableError(UserError):
    """This incident gives no lesson. Others may."""


@dataclass
class Replay:
    results: list[Result] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    incidents: dict[Incident, None] = field(default_factory=dict)
    """In the order of their opening, whether or not a lesson kept them quiet."""
    signs: list[tuple[Record, Sign]] = field(default_factory=list)

    def latest_alerts(self, sources: Sequence[str]) -> list[Alert]:
        """One for each incident in which one of these sources is flagged."""
        wanted = {each.id for each in self.incidents if not each.told.isdisjoint(sources)}
        return list({each.incident: each for each in self.alerts if each.incident in wanted}.values())


class _Listener(Lessons):
    def __init__(self, manifest: Manifest, replay: Replay) -> None:
        super().__init__(manifest.lessons)
        self.taught, self._replay = True, replay

    def see(self, signs: Sequence[Sign], record: Record, verdict: Verdict | None = None) -> None:
        self._replay.signs += [(record, each) for each in signs]
        super().see(signs, record, verdict)

    def recognise(self, incident: Incident) -> bool:
        self._replay.incidents[incident] = None
        return super().recognise(incident)


def read_evidence(path: Path, manifest: Manifest) -> list[Record]:
    router, records = Router(manifest), list[Record]()
    commands = {each.topic: each.source for each in manifest.commands}
    envelope = {TIME_KEY, SOURCE_KEY, REF_KEY} - router.all_fields
    only = next(iter(router.known)) if len(router.known) == 1 else None
    try:
        for number, (_, row) in enumerate(read_recording(chain.from_iterable(line_batches(path)))):
            name, time = row.get(SOURCE_KEY, only), row.get(TIME_KEY, number)
            if not isinstance(name, str):
                raise UserError(f"a record has no {SOURCE_KEY}, so this is not an incident's evidence")
            time = float(time) if isinstance(time, int | float) else parse_time(time)
            record = as_record(name, time, {key: each for key, each in row.items() if key not in envelope})
            if name in commands or (manifest.plan and is_command_topic(name) and name not in router.known):
                devices = (stem(name), f"{ROOTS[0]}{stem(name)}")
                device = next((each for each in devices if each and each in router.known), name)
                record.source, record.command = commands.get(name, device), name
            records.append(record)
    except (UserError, BadInput) as error:
        raise UserError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    return records


def replay(model: Model, records: Sequence[Record]) -> Replay:
    pipeline, found, numbers = training_pipeline(model), Replay(), count()
    pipeline.incidents.lessons = _Listener(model.manifest, found)
    commands, deadlines = pipeline.commands, list[tuple[float, int, object]]()
    for result in pipeline.score(records):
        while deadlines and deadlines[0][0] <= result.record.time:
            time, _, key = heapq.heappop(deadlines)
            found.alerts += commands.time_is_up(key, time, (), time)
        pipeline.observe(result)
        found.results.append(result)
        found.alerts += result.alerts
        while commands.to_time:
            key, heard, seconds = commands.to_time.pop()
            heapq.heappush(deadlines, (heard + seconds, next(numbers), key))
    return found
