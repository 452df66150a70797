"""A report as one HTML file that fetches nothing."""

import base64
import functools
import hashlib
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template

from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.report import charts
from prefect_evals.results.report.banner import banner_of
from prefect_evals.results.report.content import Content
from prefect_evals.results.report.layout import laid_out
from prefect_evals.results.report.samples import sample_browser
from prefect_evals.results.report.sections import date_of, sections_of, without_a_gate

_SCRIPTS = ("address.js", "card.js", "samples.js")
_MOST_LINES = 2000


def as_html(reader: VersionReader, content: Content) -> str:
    script = "\n".join(map(_asset, _SCRIPTS))
    by_section = {
        "scores": charts.scores(content),
        "differences": charts.differences(content),
        "history": charts.history(content),
        "speed": charts.speed(content),
    }
    return _template().render(
        content=content,
        when=content.history and date_of(content.history[-1]),
        banner=content.gate and banner_of(content.gate),
        without_a_gate=without_a_gate(content),
        sections=[section for section in sections_of(content) if section.table[1:] or by_section.get(section.id)],
        charts=by_section,
        as_svg=charts.as_svg,
        samples=sample_browser(reader, content),
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (files("prefect_evals.results.report") / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> Template:
    jinja = Environment(loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    jinja.globals.update(laid_out=laid_out, most_lines=_MOST_LINES, most_charts=charts.MOST_CHARTS)
    return jinja.get_template("report.html")
