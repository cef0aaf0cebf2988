"""The incidents of the sources that have any, or have been flagged lately."""

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.incidents import Incidents
from cps_edge.model.manifest import Baseline, Kind

_MOST_WITHOUT_A_ROW = 100


class Tracker:
    def __init__(self) -> None:
        self.sources: dict[str, Incidents] = {}
        self._without_a_row: set[str] = set()

    def of(self, name: str, kind: Kind, baseline: Baseline, *, placed: bool) -> Incidents | None:
        """None if it has no row in the site's table, and too many such sources are flagged already."""
        if name not in self.sources:
            if not placed:
                if len(self._without_a_row) >= _MOST_WITHOUT_A_ROW:
                    return None
                self._without_a_row.add(name)
            self.sources[name] = Incidents(name, kind, baseline)
        return self.sources[name]

    def release(self, name: str) -> None:
        if self.sources[name].is_idle:
            self.drop(name)

    def drop(self, name: str) -> list[Alert]:
        """Returns the closes of its incidents."""
        self._without_a_row.discard(name)
        return incidents.close_all() if (incidents := self.sources.pop(name, None)) else []

    def take(self, other: "Tracker", name: str) -> None:
        if incidents := other.sources.pop(name, None):
            self.sources[name] = incidents

    def close_all(self) -> list[Alert]:
        return [alert for name in list(self.sources) for alert in self.drop(name)]
