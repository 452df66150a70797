"""The start of the assistant's turn."""

import pytest
from project import write_jsonl

SHOTS = [{"q": "One?", "a": "1"}]
RECORDS = [{"q": "Two?", "a": "2"}]
TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}</end>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@pytest.mark.parametrize("chat", [True, False])
def test_the_prompt_is_lm_evals_and_the_output_leaves_the_prefill_out(project, chat):
    project.model(replies={"Two?": "2"})
    write_jsonl(project.folder / "shots.jsonl", SHOTS)
    keys = {"prefill": "To {{ q }} I say", "shots": {"data": "shots.jsonl", "count": 1}, "chat": chat}
    (row,) = project.rows(RECORDS, candidate={"chat_template": TEMPLATE} if chat else {}, **keys)
    expected = {
        True: "<user>One?</end><assistant>To One? I say 1</end><user>Two?</end><assistant>To Two? I say",
        False: "One? To One? I say 1\n\nTwo? To Two? I say",
    }
    assert row["prompt"] == expected[chat]
    assert row["output"] == "2"


def test_it_may_open_a_reasoning_but_not_go_on_in_it(project):
    assert "ends inside a reasoning" in project.refusal(RECORDS, prefill="<think>Let me see")
    assert project.run(prefill="<think>\n")["rows"][0]["unfinished_reasoning"] == 1
