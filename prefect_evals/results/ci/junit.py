"""A run as JUnit XML: a suite for each candidate, and a case for each benchmark and each of the gate's checks."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from prefect_evals.results.compare.checks import Scope
from prefect_evals.results.text.verdicts import number
from prefect_evals.scoring.failures import failures_by_kind
from prefect_evals.scoring.results import RowCounts
from prefect_evals.store.documents import Summary
from prefect_evals.store.gate_results import CheckResult, GateResult
from prefect_evals.utils.escapes import visible_line
from prefect_evals.utils.json_text import storable

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def summary_as_junit(summary: Summary) -> str:
    """It has a failure or an error just when the run's exit status is not 0."""
    root = _element(None, "testsuites", name=summary["name"], time=f"{summary['seconds']['total']:.3f}")
    suites = {}
    for counts in summary["rows"]:
        if counts["candidate"] not in suites:
            suites[counts["candidate"]] = _suite(root, summary, counts["candidate"])
        _add_benchmark(suites[counts["candidate"]], summary, counts)
    for key, check in _checks(summary["gate"]) if summary["gate"] else []:
        _add_check(suites[check["candidate"]], key, check)
    for element in (root, *suites.values()):
        for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}'


def _suite(root: Element, summary: Summary, candidate: str) -> Element:
    suite = _element(root, "testsuite", name=f"{summary['name']}:{candidate}")
    properties = SubElement(suite, "properties")
    facts = {"version": summary["version"], "limit": summary["limit"], "report": summary["report"]}
    for name, value in facts.items():
        if value is not None:
            _element(properties, "property", name=name, value=str(value))
    return suite


def _add_benchmark(suite: Element, summary: Summary, counts: RowCounts) -> None:
    case = _element(suite, "testcase", classname=suite.attrib["name"], name=f"{counts['benchmark']} ran")
    if counts["failed"] and not summary["complete"]:
        kinds = ", ".join(f"{count} {kind}" for kind, count in failures_by_kind(counts).items() if count)
        message = f"The run is incomplete. Of {counts['expected']} rows: {kinds}. The first: {counts['first_error']}"
        _element(case, "error", message, message=message, type="incomplete")
    names = counts["benchmark"], counts["candidate"]
    own = (metric for metric in summary["metrics"] if (metric["benchmark"], metric["candidate"]) == names)
    scores = [f"{metric['metric']} {number(metric['value'])}" for metric in own]
    _element(case, "system-out", ", ".join([f"{counts['expected']} rows", *scores]))


def _checks(gate: GateResult) -> list[tuple[str, CheckResult]]:
    """Each with the key of the spec that asks for it."""
    return [
        *(("max_drop", check) for check in gate["comparisons"]),
        *(("min_recovery", check) for check in gate.get("recoveries", [])),
        *(("max_broken", check) for check in gate.get("broken", [])),
        *(("floor", check) for check in gate["floors"]),
    ]


def _add_check(suite: Element, key: str, check: CheckResult) -> None:
    scope = Scope(check["benchmark"], check["metric"], check.get("group"))
    case = _element(suite, "testcase", classname=suite.attrib["name"], name=f"{scope} {key}")
    if check["verdict"] == "pass":
        _element(case, "system-out", check["reason"])
    else:
        # An inconclusive check keeps a change from shipping, and a skipped case would look green.
        message = f"{check['verdict'].capitalize()}: {check['reason']}"
        _element(case, "failure", message, message=message, type=check["verdict"])


def _element(parent: Element | None, tag: str, text: str | None = None, /, **attributes: str) -> Element:
    element = Element(tag, {name: _legal(value) for name, value in attributes.items()})
    element.text = text and _legal(text)
    if parent is not None:
        parent.append(element)
    return element


def _legal(text: str) -> str:
    """XML has no way to write most control characters."""
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], visible_line(storable(text)))
