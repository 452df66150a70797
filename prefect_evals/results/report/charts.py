"""Small charts as inline SVG, in the page's own colours, so that they follow its theme and need no script."""

import io
import itertools
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from prefect_evals.results.report.content import Content, MetricWithInterval
from prefect_evals.results.report.sections import date_of
from prefect_evals.results.text.verdicts import benchmark_label, is_gated, metric_label
from prefect_evals.store.gate_results import MetricEstimate

MOST_CHARTS = 12
_MOST_LINES = 6
_COLOURS = (
    "ink",
    "muted",
    "line",
    "pass",
    "fail",
    "inconclusive",
    *(f"series-{index}" for index in range(_MOST_LINES)),
)
# Matplotlib knows no CSS variables. Each of these stands for one until the drawing is text.
_CODES = {name: f"#0102{index:02}" for index, name in enumerate(_COLOURS)}
_STYLE = {
    **{"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "text.usetex": False, "font.size": 9},
    **dict.fromkeys(("text.color", "xtick.labelcolor", "ytick.labelcolor"), _CODES["ink"]),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _CODES["line"]),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon", "axes.formatter.useoffset"), False),
    **{"axes.labelcolor": _CODES["muted"], "axes.axisbelow": True, "axes.grid": True, "grid.linewidth": 0.5},
}
# Matplotlib's settings are global.
_DRAWING = threading.Lock()

Axes = Any
"""Matplotlib's."""
Estimate = TypeVar("Estimate", bound=MetricEstimate)


class Chart(NamedTuple):
    title: str
    height: float
    draw: Callable[[Axes], None]


class _Bar(NamedTuple):
    estimate: MetricEstimate
    dot: float | None
    colour: str = "series-0"


class _Point(NamedTuple):
    place: int
    value: float | None
    low: float | None = None
    high: float | None = None


def as_svg(chart: Chart) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser's fonts draw the text, whatever glyphs Matplotlib's lack.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure((4.4, chart.height), layout="constrained")
        chart.draw(figure.add_subplot())
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        text = io.StringIO()
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    return re.sub(
        r"(fill|stroke): #0102(0\d|1[01])", lambda found: f"{found[1]}: var(--{_COLOURS[int(found[2])]})", svg
    )


def scores(content: Content) -> list[Chart]:
    floors = content.gate["floors"] if content.gate else []
    bounds = {(check["benchmark"], check["metric"]): check["floor"] for check in floors if "group" not in check}
    charts = []
    for title, own in _by_metric(content.scores).items():
        bars = [_Bar(score, score["value"]) for score in own]
        charts.append(_bars(title, bars, bounds.get((own[0]["benchmark"], own[0]["metric"])), "floor"))
    return charts


def differences(content: Content) -> list[Chart]:
    charts = []
    for title, own in _by_metric(content.differences).items():
        sign = -1 if own[0]["higher_is_better"] else 1
        margin = next((sign * found["max_drop"] for found in own if is_gated(found)), None)
        bars = [_Bar(found, found["difference"], found["verdict"] if is_gated(found) else "series-0") for found in own]
        charts.append(_bars(title, bars, margin, "margin", shows_zero=True))
    return charts


def history(content: Content) -> list[Chart]:
    charts = []
    for title, own in _by_metric(content.scores).items():
        families: dict[str, list[MetricWithInterval]] = {}
        for score in own:
            families.setdefault(score["candidate"].partition("/")[0], []).append(score)
        for family, steps in families.items():
            if len(steps) > 1:
                labels = [step["candidate"].removeprefix(f"{family}/") for step in steps]
                points = [_Point(place, step["value"], step["low"], step["high"]) for place, step in enumerate(steps)]
                charts.append(_lines(f"{title}, by checkpoint", labels, {family: points}))
        pasts = {score["candidate"]: _past(content, score) for score in own}
        lines = [(name, points) for name, points in pasts.items() if len(points) > 1]
        for start in range(0, len(lines), _MOST_LINES):
            charts.append(_lines(f"{title}, by run", _dates(content), dict(lines[start : start + _MOST_LINES])))
    return charts


def _dates(content: Content) -> list[str]:
    """With the time in place of the year, if a day has several runs."""
    moments = [date_of(run) for run in content.history]
    days = [moment[:10] for moment in moments]
    return days if len(set(days)) == len(days) else [moment[5:] for moment in moments]


def speed(content: Content) -> list[Chart]:
    timed = _by_metric(score for score in content.scores if score["candidate"] in content.speeds)
    return [_scatter(title, own, content.speeds) for title, own in timed.items()]


def _by_metric(estimates: Iterable[Estimate]) -> dict[str, list[Estimate]]:
    found: dict[str, list[Estimate]] = {}
    for estimate in estimates:
        if estimate["low"] is not None:
            found.setdefault(f"{benchmark_label(estimate)}: {metric_label(estimate)}", []).append(estimate)
    return found


def _past(content: Content, score: MetricEstimate) -> list[_Point]:
    """Earlier runs that stopped early are left out, since their scores are biased."""
    return [
        _Point(place, past["value"])
        for place, run in enumerate(content.history)
        if not run.get("stopped") or run is content.history[-1]
        for past in run["metrics"]
        if past["value"] is not None and all(past[key] == score[key] for key in ("benchmark", "candidate", "metric"))
    ]


def _short(name: str, most: int = 22) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def _bars(title: str, bars: Sequence[_Bar], bound: float | None, bound_name: str, *, shows_zero: bool = False) -> Chart:
    def draw(axes: Axes) -> None:
        for index, (estimate, dot, colour) in enumerate(bars):
            axes.plot([estimate["low"], estimate["high"]], [index, index], color=_CODES[colour], linewidth=2.5)
            axes.plot(dot, index, "o", color=_CODES[colour], markersize=7)
        if shows_zero:
            axes.axvline(0, color=_CODES["muted"], linewidth=1)
        if bound is not None:
            axes.axvline(bound, color=_CODES["fail"], linewidth=1, linestyle="--")
            axes.set_xlabel(f"dashed: the {bound_name}, {bound:g}")
        axes.set_yticks(range(len(bars)), [_short(bar.estimate["candidate"]) for bar in bars])
        axes.set_ylim(len(bars) - 0.4, -0.6)
        axes.locator_params("x", nbins=5)
        axes.grid(False, axis="y")

    caption_height = 0 if bound is None else 0.2
    return Chart(title, 0.55 + caption_height + 0.3 * len(bars), draw)


def _lines(title: str, labels: Sequence[str], lines: dict[str, list[_Point]]) -> Chart:
    def draw(axes: Axes) -> None:
        drawn = []
        dots, strokes = (_covers(list(lines.values()), in_a_row) for in_a_row in (1, 2))
        for index, points in enumerate(lines.values()):
            colour = _CODES[f"series-{index}"]
            places, values, lows, highs = zip(*points, strict=True)
            sizes = {"markersize": 4 + 3 * dots[index], "linewidth": 1.5 + 2.5 * strokes[index]}
            drawn += axes.plot(places, values, "o-", color=colour, **sizes)
            if None not in lows:
                axes.fill_between(places, lows, highs, color=colour, alpha=0.15, linewidth=0)
        step = len(labels) // 7 + 1
        ticks = range((len(labels) - 1) % step, len(labels), step)
        axes.set_xticks(ticks, [_short(labels[tick], 14) for tick in ticks], rotation=30, ha="right")
        axes.figure.legend(drawn, [f" {_short(name, 18)}" for name in lines], loc="outside upper left", ncols=3)

    return Chart(title, 2.6, draw)


def _covers(lines: Sequence[list[_Point]], in_a_row: int) -> list[int]:
    """How deep each lies under later lines at this many points. It is drawn that much thicker, to show around them."""
    values = [{point.place: point.value for point in points if point.value is not None} for points in lines]
    every = [value for line in values for value in line.values()]
    near = (max(every, default=0) - min(every, default=0)) / 50
    covers = [0] * len(lines)
    for lower, upper in reversed(list(itertools.combinations(range(len(lines)), 2))):
        shared = sorted(values[lower].keys() & values[upper].keys())
        meets = [abs(values[lower][place] - values[upper][place]) <= near for place in shared]
        if any(all(meets[start : start + in_a_row]) for start in range(len(meets) - in_a_row + 1)):
            covers[lower] = max(covers[lower], covers[upper] + 1)
    return covers


def _scatter(title: str, estimates: Sequence[MetricEstimate], speeds: dict[str, float]) -> Chart:
    def draw(axes: Axes) -> None:
        for index, estimate in enumerate(estimates):
            place = speeds[estimate["candidate"]]
            colour = _CODES[f"series-{index % _MOST_LINES}"]
            shape = "os^D"[index // _MOST_LINES % 4]
            axes.plot([place, place], [estimate["low"], estimate["high"]], color=colour, alpha=0.5)
            axes.plot(place, estimate["value"], shape, color=colour, label=f" {_short(estimate['candidate'], 18)}")
        axes.set_xlim(0, 1.1 * max(speeds[estimate["candidate"]] for estimate in estimates))
        axes.set_xlabel("output tokens a second, in one lane")
        axes.figure.legend(loc="outside upper left", ncols=3)

    return Chart(title, 2.4 + 0.07 * len(estimates), draw)
