"""Chat templates give the same text here as in transformers."""

import pytest
from jinja2 import TemplateError
from tiny import CHAT_TEMPLATE

from prefect_evals.dataset.prompts.chat_jinja import render_chat

TEMPLATES = {
    "plain": CHAT_TEMPLATE,
    "white space": "{% for m in messages %}\n  {% if m.role %}\n> {{ m.content }}\n  {% endif %}\n{% endfor %}\n",
    "trimming": "{% for m in messages %}<{{ m.content | trim }}>{% endfor %}",
    "a space after": "{% for m in messages %}{{ m.content | trim }} </s>{% endfor %}",
    "loop controls": "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ m.content }}{% endfor %}",
    "generation": "{% set x = 1 %}{% for m in messages %}{%- generation %}{% set x = 2 %}{{ m.content }}"
    "{% endgeneration -%}{{ x }}{% endfor %}",
    "json": "{{ tools | tojson }}{{ tools | tojson(indent=2, sort_keys=true) }}{{ tools | tojson(true) }}"
    "{{ tools | tojson(separators=(',', ':')) }}{{ messages[-1].content }}",
    "unset": "{{ documents is none }} {{ tools is defined }} {{ nothing }} {{ messages[-1].content }}",
    "raising": "{{ raise_exception('no') }}",
    "mutating": "{{ messages.append(1) }}",
    "dropping": "{{ messages[0].content }}",
}
MESSAGES = [{"role": "user", "content": " Ça <va> ?"}, {"role": "assistant", "content": "Answer: \n"}]
TOOLS = [{"type": "function", "function": {"name": "é<b>", "description": "'x' & y"}}]


def text_or_refusal(render):
    try:
        return render()
    except (TemplateError, ValueError):
        return "refused"


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("variables", [{"bos_token": "<s>"}, {"tools": TOOLS}], ids=["chat", "tools"])
def test_a_template_renders_as_in_transformers(name, is_open, variables):
    from transformers.utils.chat_template_utils import render_jinja_template

    ending = {"add_generation_prompt": not is_open, "continue_final_message": is_open}
    theirs = text_or_refusal(
        lambda: render_jinja_template([MESSAGES], chat_template=TEMPLATES[name], **ending, **variables)[0][0]
    )
    ours = text_or_refusal(lambda: render_chat(TEMPLATES[name], MESSAGES, is_open=is_open, variables=variables))
    assert ours == theirs
    assert (ours == "refused") == (name in ("raising", "mutating") or (name == "dropping" and is_open))
