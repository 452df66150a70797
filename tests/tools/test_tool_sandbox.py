"""Tools that ask to run in the sandbox."""

import json

import pytest
from tooling import WEATHER, asking, final, open_shop, step, transcript_of

from prefect_evals.errors import EngineError
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.loop.executor import FunctionCall, ToolExecutor

CALCULATOR = """
import os, time
from pathlib import Path

from rates import FACTOR


def compute(expression: str) -> object:
    return eval(expression)
"""
TOOLS = {"functions": ["calculator:compute"], "protocol": "json", "timeout": 2}


def test_a_sandboxed_tool_answers_but_cannot_read_the_data(project):
    asked = {"sum": "6 * 7 * FACTOR", "peek": "len(Path(__file__).with_name('data.jsonl').read_text())"}
    replies = {'<tool_response>{"name": "compute"': final("done")}
    open_shop(project, replies | {f"ask-{cue}": step("compute", expression=text) for cue, text in asked.items()})
    (project.folder / "calculator.py").write_text(CALCULATOR)

    def calls(**tools):
        rows = project.rows(asking("ask-sum", "ask-peek"), tools=TOOLS | tools)
        return [transcript_of(row)["steps"][0]["calls"][0] for row in rows]

    assert int(calls()[1]["result"]) > 0
    answered, refused = calls(sandbox=True)
    assert answered["result"] == "42"
    assert refused["error"].startswith(("FileNotFoundError", "PermissionError"))


def test_limits_hold_for_each_call_and_new_code_is_noticed(project):
    open_shop(project, {})
    (project.folder / "calculator.py").write_text(CALCULATOR)
    tools = Tools(**TOOLS, folder=str(project.folder), sandbox={"memory_mb": 300})
    with ToolExecutor(tools) as executor:

        def compute(expression):
            reply = executor.submit(FunctionCall("key", "calculator:compute", {"expression": expression})).result()
            return reply.finish_reason, reply.text

        assert compute("time.sleep(10)") == ("timeout", "the tool failed: it did not end in 2 s")
        assert compute("len(bytes(400 * 2**20))") == ("tool", "MemoryError: ")
        assert compute("os._exit(0)") == ("tool", "the tool failed: it exited before its end, with status 0")
        assert compute("'é\\n'") == ("result", json.dumps("é\n", ensure_ascii=False))
        (project.folder / "rates.py").write_text("FACTOR = 2\n")
        with pytest.raises(EngineError, match="not what the flow read"):
            compute("1")


def test_a_sandbox_needs_a_function(project):
    assert "is for Python functions" in project.refusal(asking("x"), tools={"functions": [WEATHER], "sandbox": True})
