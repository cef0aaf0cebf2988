"""Choosing when flags become an alert, by running the gateway's incident logic on validation rows."""

from msgspec.structs import replace

from cps_edge.model.manifest import AlertRule
from cps_edge.model.session import Model
from cps_train.data.rows import Rows
from cps_train.evaluation.alerting import IncidentFigures, flags_of, measure_incidents
from cps_train.evaluation.assess import judge_rows

_WINDOWS = ((1, 5), (2, 5), (3, 5), (5, 10), (8, 12), (14, 20), (28, 40))
_CERTAINTIES = (0.99, 0.999)


def choose_alert_rule(model: Model, rows: Rows, per_day: float) -> tuple[AlertRule, str]:
    """The rule within the budget that finds most attacks, or of those the quickest; and a note on it."""
    judged = judge_rows(model, rows)
    assert judged.rows.times is not None
    flags = flags_of(model.manifest, judged.rows.times, judged.judgement)
    default = AlertRule()
    tried: list[tuple[AlertRule, IncidentFigures]] = []
    for needed, window in _WINDOWS:
        for certain in _CERTAINTIES[: len(model.manifest.classes)]:
            rule = AlertRule(needed, window, max(default.quiet, 2 * window), certain)
            figures = measure_incidents(replace(model.manifest, alerts=rule), judged.rows, flags)
            # An hour without a false alert says little about a day, so a hair trigger needs evidence to spare.
            if needed >= default.flags or figures.false_alerts + 1 <= per_day * figures.days:
                tried.append((rule, figures))
    allowed = max(per_day, min(figures.false_alerts_per_day for _, figures in tried))
    rule, figures = max(
        (each for each in tried if each[1].false_alerts_per_day <= allowed), key=lambda each: each[1].found
    )
    note = (
        f"An alert opens on {rule.flags} flagged of {rule.window} records. In {figures.days:.3g} days of "
        f"validation rows that gave {figures.false_alerts_per_day:.2f} false alerts a day"
    )
    return rule, note + ("." if allowed == per_day else f"; no rule met the budget of {per_day:g}.")
