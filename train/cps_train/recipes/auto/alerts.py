"""Choosing when a classifier's flags become an alert, by the gateway's incident logic on validation rows."""

import dataclasses
from collections.abc import Sequence
from itertools import product

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.episodes import Episodes
from cps_edge.alerts.incidents import Incidents
from cps_edge.model.manifest import AlertRule
from cps_edge.model.session import Model
from cps_train.data.rows import Rows
from cps_train.evaluation.alerting import IncidentFigures, measure_incidents
from cps_train.evaluation.judging import Judged, judge_rows

EVIDENCE = 3.0
"""Three records just past a limit open an incident, or two at 1.5 times it. No tuning changes this."""
# (flags, window), in order of preference. A rule that is quicker than the default is taken only if it finds
# more attacks.
_WINDOWS = ((3, 5), (2, 5), (1, 5), (5, 10), (8, 12), (14, 20), (28, 40))
_LIKELY = (0.5, 0.0)
"""Traffic a little unlike the history, such as rounded values, gives runs of doubtful flags."""
_LONE_RECORDS = ((0.95, True), (0.95, False), (0.99, True), (0.99, False), (0.999, False))


def choose_alert_rule(model: Model, rows: Rows, per_day: float) -> tuple[AlertRule, str]:
    """The rule within the budget that finds most attacks, and a note on it."""
    judged = judge_rows(model, rows)
    default = AlertRule()
    tried: list[tuple[AlertRule, IncidentFigures]] = []
    for (needed, window), likely, lone in product(_WINDOWS, _LIKELY, _LONE_RECORDS):
        rule = AlertRule(needed, window, max(default.quiet, 2 * window), *lone, EVIDENCE, likely)
        figures = measure_incidents(_under(rule, judged))
        # An hour without a false alert says little about a day, so a quick rule needs proof.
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
    return rule, note + ("." if allowed == per_day else f"; no rule met the budget of {per_day:.3g}.")


def _under(rule: AlertRule, judged: Judged) -> Judged:
    assert judged.rows.times is not None
    kind, alerts = replace(judged.kind, alerts=rule), dict[int, Sequence[Alert]]()
    for name, positions in judged.rows.by_stream():
        observe, tell = Episodes(name, kind, kind.baselines.get(name, kind.default)).observe, Incidents().tell
        for row, time in zip(positions.tolist(), judged.rows.times[positions].tolist(), strict=True):
            if changes := observe(time, time, judged.flags.get(row)):
                alerts[row] = tell(changes, time)
    return dataclasses.replace(judged, alerts=alerts)
