"""The dialect of Jinja in which models' chat templates are written.

transformers defines it, but importing that takes longer than a whole run that generates nothing.
`tests/dataset/test_chat_jinja.py` holds the two to the same texts.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

from prefect_evals.dataset.prompts.messages import ChatMessage, with_parts

# Its space shows whether the template trims a message.
_OPEN_END = "END_OF_THE_OPEN_MESSAGE "


def render_chat(
    source: str,
    messages: list[ChatMessage],
    *,
    is_open: bool,
    variables: Mapping[str, object],
    all_in_parts: bool = False,
) -> str:
    """An open chat ends with its last message's text, and any other with the start of the model's turn."""

    def rendered(messages: list[ChatMessage]) -> str:
        shown = [
            with_parts(message, lambda: {"type": "image"}) if all_in_parts or "image_offsets" in message else message
            for message in messages
        ]
        return _compiled(source).render(messages=shown, **variables)

    variables = {"tools": None, "documents": None, "add_generation_prompt": not is_open, **variables}
    if not is_open:
        return rendered(messages)
    *earlier, last = messages
    text = rendered([*earlier, last | {"content": last["content"] + _OPEN_END}])
    before, sentinel, after = text.rpartition(_OPEN_END.rstrip())
    if not sentinel or last["content"].strip() not in text:
        raise TemplateError("it changes or drops the last message, which the model is to continue")
    return before if after.startswith(" ") else before.rstrip()


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Macro) -> str:
        return caller()


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@functools.cache
def _compiled(source: str) -> Template:
    dialect = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    dialect.filters["tojson"] = _to_json
    return dialect.from_string(source, globals={"raise_exception": _raise})
