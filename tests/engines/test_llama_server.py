"""What the conformance suite does not ask of a real `llama-server`."""

import itertools

import pytest
import tiny
from project import rows_of

pytestmark = pytest.mark.llama

# The server learns the delimiters from how the template writes an earlier turn.
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}<sep>{% if m.reasoning_content %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{% endif %}{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<sep>{% endif %}"
)


def test_reasoning_is_kept_apart_and_a_stop_inside_it_costs_no_answer(project, llama_server):
    tokenizer = tiny.byte_tokenizer()
    start = tokenizer.get_vocab_size()
    reply = [tiny.SEP, start, *tiny.ids_of(tokenizer, "a.b"), start + 1, *tiny.ids_of(tokenizer, "ok")]
    follows = {last: {following: 1} for last, following in itertools.pairwise(reply)}
    llama_server.serve(tiny.save_scripted_llama(project.folder / "thinker", follows), f"--chat-template={TEMPLATE}")
    candidate = {"model": "served", "engine": llama_server.engine}
    records = [{"q": "short", "a": "ok"}, {"q": "long " * 100, "a": "ok"}]
    short, long = rows_of(project.run(records, candidate=candidate, generation={"stop": ".", "max_tokens": 16}))
    assert short["output"] == "ok"
    assert short["reasoning"] == "a.b"
    assert short["served_model"] == "served"
    assert "exceeds the available context size" in long["error"]
