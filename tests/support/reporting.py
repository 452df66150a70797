"""A browser that can reach nothing but loopback, and runs to look at in it."""

import contextlib
import shutil

from deciding import answers, publish

GATE = {"baseline": "old", "max_drop": 0.03}
HOSTILE = '</script><img src=x onerror="document.title=1"><!-- $\\frac{$ | [a](http://a.test) **b** `c` @d'


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Install chromium, as .ci/run does."
    only_loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=only_loopback)


def hostile_run(project):
    extra = {HOSTILE: HOSTILE, "kind": HOSTILE, "q": HOSTILE}
    records = [record | extra | {"id": HOSTILE + record["id"]} for record in answers(5)]
    records[0][HOSTILE] = None
    return publish(project, records, GATE, ("old", HOSTILE), group_by="kind", top={"max_failed": 0.5})[1]


def troubled_spec(project, rows, **top):
    """`new` breaks sample 1, fixes 2, and gets an error on 4. Both are cut off on 3."""
    cut_off = {"question 3": "ok" + " on" * 30}
    project.model(replies={"question 1": "ok it is a fine day", "question 2": "no"} | cut_off)
    (project.model("next", replies={"question 1": "no it is a dull day"} | cut_off) / "refuse").write_text("question 4")
    candidates = {
        name: {"engine": project.engine, "model": model} for name, model in (("old", "model"), ("new", "next"))
    }
    records = [{"id": f"s{index}", "q": f"question {index}", "a": "ok"} for index in range(rows)]
    top = {"candidates": candidates, "gate": GATE, "max_failed": 0.2} | top
    return project.spec(records, top=top, id="id", scorers=["contains"], generation={"max_tokens": 30}, group_by="a")
