"""A report as one HTML file that fetches nothing."""

import base64
import functools
import hashlib
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.report import charts, sections
from prefect_evals.results.report.content import Content
from prefect_evals.results.report.samples import TAGS, browser_data
from prefect_evals.results.text.groups import label_table
from prefect_evals.results.text.verdicts import difference_table, drift_table, floor_table


def as_html(reader: VersionReader, content: Content) -> str:
    data, scope = browser_data(reader, content)
    script = _asset("browser.js")
    tables = {
        "scores": sections.scores(content),
        "differences": difference_table(content.differences),
        "floors": floor_table(content.gate["floors"] if content.gate else []),
        "drift": drift_table(content.manifest.get("drift", []), content.speeds),
        "health": sections.health(content),
        "labels": label_table(content.manifest["metrics"]),
        "groups": sections.groups(content),
    }
    return _template().render(
        content=content,
        tables=tables,
        charts={
            kind.__name__: kind(content) for kind in (charts.scores, charts.differences, charts.history, charts.speed)
        },
        most_charts=charts.MOST_CHARTS,
        as_svg=charts.as_svg,
        without_a_gate=sections.without_a_gate(content),
        samples={"data": data, "scope": scope, "tags": TAGS.values()},
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files("prefect_evals.results.report") / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> Template:
    return Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(_asset("report.html"))
