"""What every alert passes through on its way out: shadow mode, evidence and the list of open incidents."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.evidence import EvidenceFiles, EvidenceMessages, LeadIn
from cps_edge.alerts.open_incidents import OpenIncidents
from cps_edge.alerts.settings import AlertSettings
from cps_edge.input.clock import format_time
from cps_edge.input.record import Record
from cps_edge.input.recording import record_line


class AlertManager:
    def __init__(
        self,
        settings: AlertSettings,
        trouble: Callable[[str, str], None],
        context: Callable[[str], Sequence[str]],
    ) -> None:
        self.open, self._trouble = OpenIncidents(), trouble
        self._lead_in = LeadIn(context)
        self._messages = EvidenceMessages(self._lead_in)
        self.configure(settings)

    def configure(self, settings: AlertSettings) -> None:
        self.settings, folder = settings, settings.evidence
        self.keeps_evidence = bool(folder or settings.publish_evidence)
        self._files = (
            EvidenceFiles(Path(folder), settings.evidence_megabytes, self._lead_in) if folder else None
        )
        if not settings.publish_evidence:
            self._messages.clear()
        if not self.keeps_evidence:
            self._lead_in.clear()

    def issue(self, alerts: Sequence[Alert], record: Record | None = None) -> None:
        """Complete alerts, with the record that raised them if one did. Evidence needs every record."""
        if self.keeps_evidence:
            self._keep_evidence(alerts, record)
        for alert in alerts:
            alert.trial = self.settings.shadow
            self.open.enter(alert)

    def evidence_due(self) -> list[bytes]:
        """The payloads to publish on the evidence topic."""
        return self._messages.take()

    def recover(self, payload: bytes, now: float, resume: Callable[[Alert], bool]) -> list[Alert]:
        """Resume the incidents that an earlier run's list holds open. Returns the closes of those that cannot
        be resumed."""
        left_open, unlisted = self.open.left_open(payload)
        if unlisted:
            detail = f"{unlisted:,} more incidents were open before the restart. Take them all as closed."
            self._trouble("incidents-lost", detail)
        closes = []
        for each in left_open:
            if resume(each):
                self.open.enter(each)
            else:
                closes.append(
                    replace(each, state="close", time=format_time(now), detail="The gateway restarted.")
                )
        return closes

    def _keep_evidence(self, alerts: Sequence[Alert], record: Record | None) -> None:
        alerts = [each for each in alerts if not each.health]
        line = (record.source, record_line(record)) if record else None
        if line:
            self._lead_in.add(*line)
        try:
            if self.settings.publish_evidence:
                self._messages.keep(line, alerts)
            if self._files:
                self._files.keep(line, alerts)
        except OSError as error:
            self._trouble("evidence-failed", f"Evidence is not being kept: {error}")
        finally:
            for alert in alerts:
                if alert.state == "close":
                    self._lead_in.cut(alert.source)
