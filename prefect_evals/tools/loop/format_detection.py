"""Learn how a model writes its calls, from how its chat template writes one."""

import contextlib

from prefect_evals.dataset.prompts.chat_template import ChatTemplate
from prefect_evals.dataset.prompts.messages import turn
from prefect_evals.errors import InputError, RowError
from prefect_evals.tools.calls.parsers import NATIVE, ToolCall
from prefect_evals.tools.calls.schema import Tool

_SHAPE = {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}, "required": ["word"]}
_TOOL = Tool("sample", "7390937", _SHAPE)
_CALL = ToolCall("sample", {"word": "7391937"})
_QUESTION, _RESULT = "7392937", "7393937"
SAMPLE_TOOLS = [_TOOL.declared()]


def dialect_of(template: ChatTemplate) -> str | None:
    """`None` unless it shows the tools, a call that we can read back, and its result."""
    call_id = "c00001000"
    asked = turn("assistant", "") | {"tool_calls": [_CALL.in_a_message(call_id)]}
    result = turn("tool", _RESULT) | {"tool_call_id": call_id, "name": _CALL.name}
    try:
        text = template.render([turn("user", _QUESTION), asked, result], tools=SAMPLE_TOOLS)
    except (InputError, RowError):
        return None
    if _TOOL.description not in text:
        return None
    written = text.partition(_QUESTION)[2].partition(_RESULT)[0]
    for dialect, read in NATIVE.items():
        with contextlib.suppress(ValueError):
            # Llama's call has no tag, and follows its turn's header.
            part = written.partition("<|end_header_id|>")[2] if dialect == "llama" else written
            if read(part, {_TOOL.name: _TOOL}).calls == [_CALL]:
                return dialect
    return None
