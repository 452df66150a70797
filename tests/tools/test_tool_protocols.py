"""How tools are offered and calls are read, and what a spec with tools is refused for."""

import json

import pytest
from project import rows_of
from scripted_api import ScriptedApi, refused, said
from tiny import save_tokenizer
from tooling import TOOLS, WEATHER, asking, final, open_shop, step, transcript_of

from prefect_evals.tools.calls.parsers import NATIVE
from prefect_evals.tools.calls.schema import Tool

_TURNS = (
    "{{ tools | tojson }}{% for m in messages %}HEADER{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{% set c = c.function %}CALL{% endfor %}{% endfor %}[assistant]"
)
_OBJECT = '{"name": "{{ c.name }}", "KEY": {{ c.arguments | tojson }}}'
TEMPLATES = {
    "hermes": _TURNS.replace("CALL", f"<tool_call>\n{_OBJECT}\n</tool_call>").replace("KEY", "arguments"),
    "mistral": _TURNS.replace("CALL", f"[TOOL_CALLS] [{_OBJECT}]").replace("KEY", "arguments"),
    "llama": _TURNS.replace("CALL", _OBJECT).replace("KEY", "parameters").replace("HEADER", "HEADER<|end_header_id|>"),
}
TEA, JAM = '{"name": "price", "arguments": {"item": "tea"}}', '{"name": "price", "parameters": {"item": "jam"}}'
XML = "<function=price>\n<parameter=item>\n12\n</parameter>\n<parameter=count>\n12\n</parameter>\n</function>"
PRICE = Tool("price", "", {"properties": {"item": {"type": "string"}, "count": {"type": "integer"}}})
BOTH = [{"item": "tea"}, {"item": "jam"}]


@pytest.mark.parametrize(
    ("dialect", "text", "arguments"),
    [
        ("hermes", f"Let me see.<tool_call>\n{TEA}\n</tool_call>\n<tool_call>{JAM}", BOTH),
        ("hermes", f"<tool_call>\n{XML}\n</tool_call>", [{"item": "12", "count": 12}]),
        ("hermes", f"<tool_call>{TEA.replace('tea', '<tool_call>')}</tool_call>", [{"item": "<tool_call>"}]),
        ("hermes", TEA, []),
        ("hermes", f"<tool_call>{TEA[:-1]}</tool_call>", None),
        ("hermes", f"<tool_call>{TEA}{TEA}</tool_call>", None),
        ("hermes", "<tool_call>" + "[" * 100_000, None),
        ("mistral", f"[TOOL_CALLS] [{TEA}, {JAM}]", BOTH),
        ("mistral", '[TOOL_CALLS]price[ARGS]{"item": "tea"}[TOOL_CALLS]price[CALL_ID]a1[ARGS]{"item": "jam"}', BOTH),
        ("mistral", "[TOOL_CALLS] [3]", None),
        ("llama", f"<|python_tag|>{TEA}; {JAM}", BOTH),
        ("llama", '{"name": "Ada", "age": 3}', []),
        ("llama", JAM[:-1], None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_native_calls_are_read(dialect, text, arguments):
    if arguments is None:
        with pytest.raises(ValueError):
            NATIVE[dialect](text, {"price": PRICE})
    else:
        assert NATIVE[dialect](text, {"price": PRICE}).calls == [("price", given) for given in arguments]


def test_each_model_gets_the_protocol_that_its_template_has(project, caplog):
    calls = {
        "hermes": f"<think>{TEA}</think><tool_call>{TEA}</tool_call>",
        "mistral": f"[TOOL_CALLS][{TEA}]",
        "llama": f"{TEA}; {TEA}",
    }
    templates = {name: text.replace("HEADER", "[{{ m.role }}]") for name, text in TEMPLATES.items()}
    templates["no-system"] = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    open_shop(project, {})
    for name in (*templates, "base"):
        last = "done" if name in calls else final("done")
        folder = project.model(name, replies={'"total": 4': last, "<buy>": calls.get(name, step("price", item="tea"))})
        template = templates.get(name)
        named = [{"name": "default", "template": "{{ messages }}"}, {"name": "tool_use", "template": template}]
        save_tokenizer(folder, chat_template=named if name == "hermes" else template)
    candidates = {name: {"model": name, "engine": project.engine} for name in (*templates, "base")}
    summary = project.run(asking("<buy>"), tools=["shop:price"], top={"candidates": candidates})
    rows = rows_of(summary)
    assert [(row["output"], len(transcript_of(row)["steps"])) for row in rows] == [("done", 2)] * 5
    assert [row["prompt"].startswith('[{"type": "function"') for row in rows] == [True] * 3 + [False] * 2
    assert rows[-1]["prompt"].endswith("\n\nUser: <buy>\n\nAssistant:")
    assert "hermes: native; mistral: native; llama: native; no-system: json" in caplog.text


def test_a_server_reads_its_own_calls(project):
    def respond(call):
        first, last = call.body["messages"][0]["content"], call.body["messages"][-1]
        if first in ("raw", "mute"):
            return said(f"<tool_call>{TEA}</tool_call>" if first == "raw" else "")
        if last["role"] == "tool":
            return refused(400, "maximum context length is 9 tokens") if first == "long" else said(last["content"])
        function = {"name": "weather_now", "arguments": '{"city": ' + ('"Oslo"}' if first != "bad" else "")}
        reply = said(None, "tool_calls")
        reply[1]["choices"][0]["message"]["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        return reply

    with ScriptedApi(respond) as api:
        candidate = {"model": "bot", "engine": api.engine | {"api": "chat"}}
        rows = project.rows(
            asking("good", "bad", "long", "raw", "mute"), candidate=candidate, tools=[WEATHER | {"result": 7}]
        )
    assert [(row["output"], transcript_of(row)["ending"]) for row in rows] == [
        ("7", "answer"),
        ("", "errors"),
        ("", "context"),
        *[("", "errors")] * 2,
    ]
    assert transcript_of(rows[0])["steps"][0]["calls"] == [
        {"name": "weather.now", "arguments": {"city": "Oslo"}, "result": "7"}
    ]
    body = next(call.body for call in api.calls if call.asked == "7")
    assert body["tools"][0]["function"]["name"] == "weather_now"
    assert body["messages"][1]["tool_calls"][0]["id"] == body["messages"][2]["tool_call_id"] == "call_1"


def test_a_file_of_sections_replaces_the_system_prompt(project):
    open_shop(project, {})
    (project.folder / "system.yaml").write_text(
        'Role: A clerk {x}.\nTools: "{tools}"\nRules: [Be brief., "{schema}"]\n'
    )
    spec = project.spec(asking("<buy>"), tools={"functions": [WEATHER], "system_file": "system.yaml"})
    prompt = project.json("check", spec)["rows"][0]["prompt"]
    assert prompt.startswith('<s>[system]# Role\nA clerk {x}.\n\n# Tools\n{"type": "function"')
    schema = json.loads(prompt.partition("- Be brief.\n- ")[2].partition("[user]")[0])
    assert schema["properties"]["tool"]["enum"] == ["weather.now", "final_answer"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tools": {"max_steps": 3}}, "there is no tool"),
        ({"tools": ["shop.py:price"]}, "Write shop:price"),
        ({"tools": ["shop:prices"]}, "cannot be loaded (AttributeError"),
        ({"tools": ["json:dumps"]}, "give `obj` a type annotation"),
        ({"tools": [{"name": "a", "parameters": {"type": "text"}}]}, "not the schema of an object"),
        ({"tools": [{"name": "final_answer"}]}, "Rename yours"),
        ({"tools": {"column": "tool"}}, "there is no field 'tool'"),
        ({"tools": {"functions": [WEATHER], "expected": "a"}}, "which is not offered"),
        ({"tools": {"functions": [WEATHER], "protocol": "native"}}, "Use `protocol: json`"),
        ({"tools": {"functions": [WEATHER], "constrain": True}}, "is not supported on the engine transformers"),
        ({"tools": {"functions": [WEATHER], "system_file": "data.json"}}, "There is no `system_file`"),
        ({"tools": [WEATHER], "generation": {"logprobs": True}}, "cannot be combined with `tools`"),
        ({"tools": TOOLS, "truncate": "left"}, "no use beside `tools`"),
        ({"tools": TOOLS, "scorers": [{"name": "pass_at_k", "of": "tool_name"}]}, "needs `tools.expected`"),
        ({"scorers": ["tool_format"]}, "needs `tools`"),
        ({"tools": [WEATHER], "top": {"candidates": {"old": {"column": "a"}}}}, "calls no tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused(project, keys, message):
    open_shop(project, {})
    assert message in project.refusal(asking("<buy>"), **keys)
