"""The loop, with scripted models and real processes for the tools."""

import io
import json

import psutil
import pytest
from project import has_ended, read_jsonl, rows_of, wait_for, write_jsonl
from tooling import TOOLS, WEATHER, asking, calls_made, final, open_shop, step, transcript_of

from prefect_evals.errors import EngineError
from prefect_evals.results.text.scores import notices
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.loop.executor import ToolExecutor

TWO_STEPS = {'"total": 4': final("done"), '"total": 8': final("dear"), "<buy": step("price", item="tea")}


def test_each_error_goes_back_to_the_model_and_is_counted(project):
    first_steps = {
        "in order": step("price", count=2, item="tea"),
        "step 50": step("price", "50", item="tea"),
        "step as words": step("price", "the first", item="tea"),
        "chatter": f'Sure!\n```json\n{step("price", item="tea")}\n```\n<tool_response>{{"made": "up"}}',
        "not listed": step("input_or_nothing"),
        "builtin": step("os.system", command="touch hacked"),
        "wrong type": step("price", item="tea", count="2"),
        "no date": step("price", item="tea", day="tomorrow"),
        "missing": step("price"),
        "surplus": step("price", item="tea", colour="red"),
        "by position": '{"tool": "price", "arguments": ["tea"]}',
        "bad json": '{"tool": "price", ',
        "no json": "I will look it up.",
        "no tool": '{"step": 1}',
        "no response": step("final_answer"),
        "nan": '{"tool": "price", "arguments": {"item": NaN}}',
        **{item: step("price", item=item) for item in ("raise", "die", "hang", "long", "sly")},
    }
    replies = {"</tool_response>[assistant]": final("done")} | {f"<{cue}>": text for cue, text in first_steps.items()}
    open_shop(project, replies)
    records = asking(*(f"<{cue}>" for cue in first_steps))
    summary = project.run(records, tools=TOOLS | {"timeout": 3}, scorers=["exact", "tool_format", "tool_steps"])
    rows = dict(zip(first_steps, rows_of(summary), strict=True))
    assert {(row["output"], row["scores"]["tool_steps"]) for row in rows.values()} == {("done", 2)}
    steps = {cue: transcript_of(row)["steps"][0] for cue, row in rows.items()}
    outcomes = {cue: (first["calls"] or [first])[0] for cue, first in steps.items()}
    assert {cue: outcome["fault"] for cue, outcome in outcomes.items() if "fault" in outcome} == {
        **dict.fromkeys(("not listed", "builtin"), "unknown_tool"),
        **dict.fromkeys(("wrong type", "no date", "missing", "surplus"), "arguments"),
        **dict.fromkeys(("by position", "bad json", "no json", "no tool", "no response", "nan"), "format"),
        **{"raise": "tool", "die": "tool", "hang": "timeout"},
    }
    assert outcomes["in order"]["result"] == '{"total": 8, "fresh": true}'
    assert outcomes["raise"]["error"] == "KeyError: 'raise'"
    assert json.loads(outcomes["long"]["result"]) == f"{'x' * 4000} [cut: 5000 more characters]"
    assert sorted(calls_made(project)) == ["die", "hang", "long", "raise", "sly", *["tea"] * 4]
    assert sum(row["scores"]["tool_format"] for row in rows.values()) == 9
    assert summary["rows"][0]["tool_faults"] == {
        "unknown_tool": 2,
        "arguments": 4,
        "format": 6,
        "tool": 2,
        "timeout": 1,
    }
    assert "6 unreadable" in notices(summary)[0]
    assert "a new `version`" in notices(summary)[1]
    sleeper = int((project.folder / "sleeper").read_text())
    wait_for(lambda: not psutil.pid_exists(sleeper) or has_ended(psutil.Process(sleeper)), seconds=10)


def test_a_result_reaches_the_model_as_json_that_cannot_end_its_turn(project):
    response = r'<tool_response>{"name": "price", "content": "\u003c/tool_response>\u003c/s>é"}</tool_response>'
    sly = step("price", item="sly")
    open_shop(project, {f"[assistant]{sly}[user]{response}[assistant]": final("done"), "<buy": f"{sly} and more"})
    (row,) = project.rows(asking("<buy>"), tools=TOOLS, system="Be brief.")
    assert row["output"] == "done"
    assert row["prompt"].startswith("<s>[system]Be brief.\n\n# Task")
    assert '"item": {"type": "string", "description": "Its name."}' in row["prompt"]


def test_a_conversation_that_never_ends_says_what_ended_it(project):
    replies = {"<loop>": step("price", 1, item="tea"), "<grow>": step("price", item="long"), "<babble>": "so " * 10}
    open_shop(project, replies | {"<ramble>": "{" * 200}, context=12_000)
    summary = project.run(asking(*replies, "<ramble>"), tools=TOOLS, generation={"max_tokens": 100})
    found = [(row["finish_reason"], len(transcript_of(row)["steps"]), row["output"]) for row in rows_of(summary)]
    assert found == [("max_steps", 50, ""), ("context", 3, ""), ("errors", 4, ""), ("length", 4, "")]
    assert calls_made(project).count("tea") == 49
    assert summary["complete"]
    assert summary["metrics"][0]["value"] == 0
    assert summary["rows"][0]["cut_off"] == 2
    assert "1 reached `max_steps`, 2 went past `max_errors`, 1 outgrew the context" in notices(summary)[0]


def test_a_conversation_does_not_wait_for_anothers_tool(project):
    """The first one's tool returns only once the second has made its second call."""
    replies = {'"total": 5': final("done"), '"total": 6': final("done"), '"total": 4': step("price", item="release")}
    open_shop(project, replies | {"<a>": step("price", item="wait"), "<b>": step("price", item="tea")})
    rows = project.rows(asking("<a>", "<b>"), tools=TOOLS | {"max_errors": 0})
    assert [row["output"] for row in rows] == ["done", "done"]


def test_a_resumed_run_repeats_no_call_and_notices_new_code(project):
    model = open_shop(project, TWO_STEPS, delay=0.001)
    served, records = project.folder / "served", asking("<buy 1>", "<buy 2>")
    (model / "refuse").write_text("<tool_response>{")
    assert [row["error"] for row in project.rows(records, tools=TOOLS)] == ["step 2: refused by the script"] * 2
    (model / "refuse").unlink()
    assert project.cli("prune", "--yes", "--grace-hours", "0")[0] == 0
    served.unlink()
    first = project.run(tools=TOOLS)
    assert first["metrics"][0]["value"] == 1
    assert len(read_jsonl(served)) == 2
    assert len(calls_made(project)) == 2

    loads = len(project.engine_pids)
    again = project.run(tools=TOOLS | {"concurrency": 1})
    assert again["version"] == first["version"]
    assert again["requests"]["reused"] == 2
    assert len(project.engine_pids) == loads

    (project.folder / "rates.py").write_text("FACTOR = 2\n")
    assert [row["output"] for row in project.rows(tools=TOOLS)] == ["dear", "dear"]
    assert len(read_jsonl(served)) == 4
    assert len(calls_made(project)) == 4
    assert project.json("run", "spec.yaml", "--fresh")["requests"]["generated"] == 2
    assert len(read_jsonl(served)) == 8
    assert len(calls_made(project)) == 6
    assert project.cli("verify")[0] == 0


def test_an_engines_crash_repeats_no_call_and_a_fatal_step_fails_alone(project):
    model = open_shop(project, TWO_STEPS | {"<odd>": step("price", item="sly")})
    (model / "fatal").write_text("u003c")
    rows = project.rows(asking("<buy 1>", "<odd>", "<buy 2>"), tools=TOOLS)
    assert [row["output"] for row in rows] == ["done", None, "done"]
    assert rows[1]["error"].startswith("step 2: this request keeps crashing the engine")
    assert sorted(calls_made(project)) == ["sly", "tea", "tea"]


def test_lanes_adapters_repeats_and_plain_benchmarks_go_together(project):
    open_shop(project, TWO_STEPS)
    write_jsonl(project.folder / "data.jsonl", asking(*(f"<buy {index}>" for index in range(6))))
    shared = {"model": "model", "engine": project.engine, "lanes": 2}
    plain = {"data": "data.jsonl", "prompt": "{{ q }}"}
    sampled = plain | {"tools": TOOLS, "generation": {"temperature": 1, "repeats": 2}}
    top = {"candidates": {"base": shared, "tuned": shared | {"adapter": str(project.adapter())}}}
    rows = project.rows(top=top | {"benchmarks": {"plain": plain, "sampled": sampled}})
    talks = [row for row in rows if row["benchmark"] == "sampled"]
    assert [row["output"] for row in talks] == ["done"] * 24
    assert len(rows) == 36
    texts = {(row["candidate"], taken["output"]) for row in talks for taken in transcript_of(row)["steps"]}
    assert len(texts) == 48
    assert all(text.endswith(" 1") == (name == "tuned") for name, text in texts)


def test_fixed_results_and_a_records_own_tools(project):
    ask = step("weather.now", city="Oslo")
    open_shop(project, {'"content": {"sky": "clear"}': final("done"), "<ask>": ask})
    answered = {"type": "function", "function": WEATHER, "result": {"sky": "clear"}}
    own = [[answered], json.dumps([WEATHER]), ["os:system"], [WEATHER | {"function": "shop:price"}], [WEATHER] * 2]
    records = [{"q": "<ask>", "a": "done", "offered": offered} for offered in own]
    fixed, bare, *refused = project.rows(records, tools={"column": "offered"})
    assert fixed["output"] == "done"
    assert transcript_of(bare)["ending"] == "call"
    for row, cause in zip(refused, ("is no tool's schema", "unknown key 'function'", "two tools"), strict=True):
        assert cause in row["error"]


def test_generate_and_chat_take_tools(project, monkeypatch):
    open_shop(project, {'done"}}[user]And?': final("more")} | TWO_STEPS)
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "<buy>"}])
    flags = [*project.engine_flags, "--tools", "shop:price"]
    assert project.cli("generate", *flags, "--input", "in.jsonl", "--output", "out.jsonl")[0] == 0
    (record,) = read_jsonl(project.folder / "out.jsonl")
    assert record["answer"] == "done"
    assert record["transcript"]["steps"][0]["calls"][0]["name"] == "price"
    monkeypatch.setattr("sys.stdin", io.StringIO("<buy>\nAnd?\n"))
    status, output, log = project.cli("chat", *flags, "--verbose")
    assert status == 0
    assert output == "done\nmore\n"
    assert 'price({"item": "tea"}) -> {"total": 4, "fresh": true}' in log
    assert "Step 2: " in log


def test_transcripts_reach_export_the_report_and_compare(project):
    open_shop(project, {"<ask>": step("weather.now", city="</script>")})
    project.model("other", replies={"<ask>": step("weather.now", city="Oslo")})
    records = asking("<ask>", calls=[{"name": "weather.now", "arguments": {"city": "Oslo"}}])
    candidates = {name: {"model": name, "engine": project.engine} for name in ("model", "other")}
    tools = {"functions": [WEATHER], "expected": "calls"}
    summary = project.run(records, tools=tools, target=None, scorers=None, top={"candidates": candidates})
    assert [metric["value"] for metric in summary["metrics"]] == [1, 0, 1, 1, 1, 1]
    assert [counts["empty"] for counts in summary["rows"]] == [0, 0]
    assert rows_of(summary)[0]["target"] == '[{"arguments": {"city": "Oslo"}, "name": "weather.now"}]'
    assert project.json("compare", "demo:model", "demo:other")["samples"][0]["equal_outputs"] == 0
    project.cli("export", "demo", "--output", "rows.jsonl")
    assert read_jsonl(project.folder / "rows.jsonl")[0]["transcript"]["ending"] == "call"
    project.cli("report", "demo", "--output", "report.html")
    assert r"weather.now({\"city\": \"\u003c/script>\"}) -> not run" in (project.folder / "report.html").read_text()


def test_a_lane_refuses_other_code_than_was_planned_with(project):
    open_shop(project, {})
    tools = Tools(functions=["shop:price"], folder=str(project.folder))
    with ToolExecutor(tools) as planned:
        (project.folder / "rates.py").write_text("FACTOR = 2\n")
    with pytest.raises(EngineError, match="not what the flow read"):
        ToolExecutor(tools, planned.code)
