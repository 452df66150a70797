"""Small charts as inline SVG, in the page's own colours, so that they follow its theme and need no script."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from prefect_evals.results.report.content import Content, Entry
from prefect_evals.results.text.verdicts import metric_label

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
_STYLE: dict[str, Any] = {
    **{"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "text.usetex": False, "font.size": 9},
    **dict.fromkeys(("text.color", "xtick.labelcolor", "ytick.labelcolor"), _CODES["ink"]),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _CODES["line"]),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon", "axes.formatter.useoffset"), False),
    **{"axes.labelcolor": _CODES["muted"], "axes.axisbelow": True, "axes.grid": True, "grid.linewidth": 0.5},
}
# Matplotlib's settings are global.
_DRAWING = threading.Lock()

Draw = Callable[[Any], None]


class Chart(NamedTuple):
    title: str
    height: float
    draw: Draw


def as_svg(chart: Chart) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser's fonts draw the text, whatever glyphs Matplotlib's lack.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure((4.8, chart.height), layout="constrained")
        chart.draw(figure.add_subplot())
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata=metadata)
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    return re.sub(
        r"(fill|stroke): #0102(0\d|1[01])", lambda found: f"{found[1]}: var(--{_COLOURS[int(found[2])]})", svg
    )


def scores(content: Content) -> list[Chart]:
    gated = {(each["benchmark"], each["metric"]): each["floor"] for each in (content.gate or {}).get("floors", ())}
    return [
        _bars(title, entries, "value", gated.get((entries[0]["benchmark"], entries[0]["metric"])), "floor")
        for title, entries in _by_metric(content.scores).items()
    ]


def differences(content: Content) -> list[Chart]:
    charts = []
    for title, entries in _by_metric(content.differences).items():
        sign = -1 if entries[0]["higher_is_better"] else 1
        margin = next((sign * each["max_drop"] for each in entries if "max_drop" in each), None)
        charts.append(_bars(title, entries, "difference", margin, "margin"))
    return charts


def history(content: Content) -> list[Chart]:
    charts = []
    for title, entries in _by_metric(content.scores).items():
        families: dict[str, list[Entry]] = {}
        for each in entries:
            families.setdefault(each["candidate"].partition("/")[0], []).append(each)
        for family, steps in ((name, steps) for name, steps in families.items() if steps[1:]):
            labels = [each["candidate"].removeprefix(f"{family}/") for each in steps]
            charts.append(_lines(f"{title}, by checkpoint", labels, {family: list(enumerate(steps))}))
        lines = {each["candidate"]: _past(content, each) for each in entries}
        if lines := dict([(name, points) for name, points in lines.items() if points[1:]][-_MOST_LINES:]):
            charts.append(_lines(f"{title}, by version", [run["version"][:6] for run in content.history], lines))
    return charts


def speed(content: Content) -> list[Chart]:
    timed = _by_metric(each for each in content.scores if each["candidate"] in content.speeds)
    return [_scatter(title, entries, content.speeds) for title, entries in timed.items()]


def _by_metric(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for each in (each for each in entries if each["low"] is not None):
        found.setdefault(f"{each['benchmark']}: {metric_label(each)}", []).append(each)
    return found


def _past(content: Content, entry: Entry) -> list[tuple[int, Entry]]:
    return [
        (index, each)
        for index, run in enumerate(content.history)
        for each in run["metrics"]
        if each["value"] is not None and all(each[key] == entry[key] for key in ("benchmark", "candidate", "metric"))
    ]


def _short(name: str, most: int = 22) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def _bars(title: str, entries: Sequence[Entry], key: str, bound: float | None, bound_name: str) -> Chart:
    def draw(axes: Any) -> None:
        for index, each in enumerate(entries):
            colour = _CODES[each.get("verdict", "series-0")]
            axes.plot([each["low"], each["high"]], [index, index], color=colour, linewidth=2.5)
            axes.plot(each[key], index, "o", color=colour, markersize=7)
        if key == "difference":
            axes.axvline(0, color=_CODES["muted"], linewidth=1)
        if bound is not None:
            axes.axvline(bound, color=_CODES["fail"], linewidth=1, linestyle="--")
            axes.set_xlabel(f"dashed: the {bound_name}, {bound:g}")
        axes.set_yticks(range(len(entries)), [_short(each["candidate"]) for each in entries])
        axes.set_ylim(len(entries) - 0.4, -0.6)
        axes.locator_params("x", nbins=5)
        axes.grid(False, axis="y")

    return Chart(title, 0.55 + 0.2 * (bound is not None) + 0.3 * len(entries), draw)


def _lines(title: str, labels: Sequence[str], lines: dict[str, list[tuple[int, Entry]]]) -> Chart:
    def draw(axes: Any) -> None:
        drawn = []
        for index, points in enumerate(lines.values()):
            places, colour = [place for place, _ in points], _CODES[f"series-{index}"]
            drawn += axes.plot(places, [each["value"] for _, each in points], "o-", color=colour, markersize=4)
            if "low" in points[0][1]:
                ends = ([each[key] for _, each in points] for key in ("low", "high"))
                axes.fill_between(places, *ends, color=colour, alpha=0.15, linewidth=0)
        ticks = range((len(labels) - 1) % (step := len(labels) // 9 + 1), len(labels), step)
        axes.set_xticks(ticks, [_short(labels[each], 14) for each in ticks], rotation=30, ha="right")
        axes.figure.legend(drawn, [f" {_short(name, 18)}" for name in lines], loc="outside upper left", ncols=3)

    return Chart(title, 2.6, draw)


def _scatter(title: str, entries: Sequence[Entry], speeds: dict[str, float]) -> Chart:
    def draw(axes: Any) -> None:
        for index, each in enumerate(entries):
            place, colour = speeds[each["candidate"]], _CODES[f"series-{index % _MOST_LINES}"]
            axes.plot([place, place], [each["low"], each["high"]], color=colour, alpha=0.5)
            axes.plot(
                place,
                each["value"],
                "os^D"[index // _MOST_LINES % 4],
                color=colour,
                label=f" {_short(each['candidate'], 18)}",
            )
        axes.set_xlim(0, 1.1 * max(speeds[each["candidate"]] for each in entries))
        axes.set_xlabel("output tokens a second, in one lane")
        axes.figure.legend(loc="outside upper left", ncols=3)

    return Chart(title, 2.4 + 0.07 * len(entries), draw)
