"""The report's plots, each as the address of an SVG picture that is embedded in the page."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cps_edge.input.clock import DAY
from cps_train.evaluation.alerting import Alarm, Attack, IncidentFigures
from cps_train.evaluation.assess import Evaluation
from cps_train.evaluation.charts import Bars, Curve

_BLUE, _ORANGE, _GREEN, _RED, _GREY = "#2563a8", "#d9822b", "#2e7d5b", "#c0392b", "#5b6673"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["Segoe UI", "Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.prop_cycle": f"cycler(color={[_BLUE, _ORANGE, _GREEN, _RED, _GREY]})",
    "date.converter": "concise",
    "timezone": "UTC",
    "legend.frameon": False,
}
_HALF, _WHOLE = (5.2, 3.1), (10.8, 2.0)
_TIME_SLOTS = 600
_PARETO_BARS = 20

P = ParamSpec("P")


def _picture(size: tuple[float, float]) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, str]]:
    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
        @wraps(draw)
        def render(*args: P.args, **kwargs: P.kwargs) -> str:
            svg = io.BytesIO()
            with mpl.rc_context(_STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
                figure = Figure(figsize=size, layout="constrained")
                draw(figure.add_subplot(), *args, **kwargs)
                figure.savefig(
                    svg, format="svg", bbox_inches="tight", metadata=dict.fromkeys(("Date", "Creator"))
                )
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return render

    return decorate


@_picture(_WHOLE)
def timeline(axes: Axes, incidents: IncidentFigures) -> None:
    attacks, alarms = incidents.attack_spans, incidents.alarm_spans
    lanes: list[tuple[str, str, Sequence[Attack | Alarm]]] = [
        ("False alerts", _ORANGE, [each for each in alarms if each.false]),
        ("True alerts", _BLUE, [each for each in alarms if not each.false]),
        ("Attacks missed", _RED, [each for each in attacks if each.delay is None]),
        ("Attacks found", _GREEN, [each for each in attacks if each.delay is not None]),
    ]
    if not attacks:
        lanes = lanes[:1]
        axes.set_box_aspect(0.035)
    slot = max(incidents.end - incidents.start, 1) / _TIME_SLOTS
    origin, days = incidents.start / DAY, slot / DAY  # matplotlib counts days from 1970.
    for lane, (_, colour, spans) in enumerate(lanes):
        # Slots keep a short span visible, and the picture small however many there are.
        filled = np.zeros(_TIME_SLOTS + 3, dtype=bool)
        for span in spans:
            first, last = (1 + int((each - incidents.start) / slot) for each in (span.start, span.end))
            filled[first : last + 1] = True
        runs = np.flatnonzero(np.diff(filled)).reshape(-1, 2)
        bars = [(origin + start * days, (end - start) * days) for start, end in runs]
        axes.axhspan(lane - 0.35, lane + 0.35, color="#f1f3f6", linewidth=0)
        axes.broken_barh(bars, (lane - 0.35, 0.7), color=colour, linewidth=0)
    axes.set_yticks(range(len(lanes)), [f"{name} ({len(spans):,})" for name, _, spans in lanes])
    axes.set_xlim(origin, origin + (_TIME_SLOTS + 1) * days)
    axes.xaxis_date()
    axes.spines["left"].set_visible(False)
    axes.tick_params(left=False)


@_picture(_HALF)
def tradeoff(axes: Axes, evaluation: Evaluation) -> None:
    confusion = np.array(evaluation.figures.confusion)
    chosen = evaluation.figures.false_alarms or 0, confusion[1:, 1:].sum() / confusion[1:].sum()
    points = sorted([chosen, *(point for point in evaluation.tradeoff if point[1])])
    axes.plot(*zip(*points, strict=True), clip_on=False, label="other thresholds")
    axes.plot(*chosen, "o", clip_on=False, label="this model")
    axes.set_xscale("symlog", linthresh=0.001, linscale=0.5)
    axes.set_xticks([0, 0.001, 0.01, 0.1, 1], ["0", "0.1%", "1%", "10%", "100%"])
    axes.set(xlim=(0, 1), xlabel="normal records flagged", ylabel="abnormal records flagged")
    axes.set_ylim(max(0, min(axes.get_ylim()[0], 0.9)), 1)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(color="#e6e9ee")
    axes.legend(loc="lower right")


@_picture(_HALF)
def curve(axes: Axes, chart: Curve) -> None:
    lines = [axes.plot(chart.x, values, marker=".")[0] for values in chart.series.values()]
    axes.set(xlabel=_label(chart.x_label), ylabel=_label(chart.y_label))
    if all(float(x).is_integer() for x in chart.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="#e6e9ee")
    if len(lines) > 1:
        axes.legend(lines, map(_label, chart.series))


@_picture(_HALF)
def pareto(axes: Axes, chart: Bars) -> None:
    values = np.array(next(iter(chart.series.values())))
    shown = range(min(len(values), _PARETO_BARS))
    axes.bar(shown, values[shown])
    axes.set_xticks(
        shown, [_label(chart.names[i], 18) for i in shown], rotation=50, rotation_mode="xtick", size=7.5
    )
    axes.set_ylabel(_label(chart.value_label), size=7.5)
    running = axes.twinx()
    running.plot(shown, values.cumsum()[shown] / (values.sum() or 1), ".-", color=_ORANGE, clip_on=False)
    running.set(ylim=(0, 1), ylabel="running total")
    running.yaxis.set_major_formatter(PercentFormatter(1))


def _label(text: str, limit: int = 50) -> str:
    """SVG cannot hold control characters."""
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
