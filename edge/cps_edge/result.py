"""All that comes of one record on its way through the pipeline."""

from collections.abc import Sequence

from msgspec import Struct

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.flag import Flag
from cps_edge.detect.detector import Detector
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.verdict import Verdict
from cps_edge.input.clock import format_time
from cps_edge.input.record import Record, Rejection
from cps_edge.site import Source


class Result(Struct, eq=False, gc=False):
    record: Record
    source: Source
    stream: Source
    """Whose past it continues. Nearly always, its source."""
    detector: Detector | None = None
    placed: bool = False
    """Whether that has a row in the table."""
    established: bool = False
    """Whether its source was no stray by then."""
    error: str | None = None
    judgement: Judgement | None = None
    clock: float = 0.0
    leap: float = 0.0
    lost: int = 0
    """These three are as its stream's `Timeline` had them."""
    verdict: Verdict | None = None
    """A record with an error gets one only if it fails a check that could be run."""
    flag: Flag | None = None
    alerts: Sequence[Alert] = ()

    @property
    def answer(self) -> Verdict | Rejection:
        if self.verdict:
            return self.verdict
        record, error = self.record, self.error or ""
        time = format_time(record.time)
        return Rejection(key=record.key, ref=record.ref, source=record.source, time=time, error=error)
