"""What cannot be asked of a server that speaks text, though its tokenizer is known."""

from collections.abc import Mapping
from typing import Any

from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import ResolvedModel

_WAY_OUT = "or use a model or an API that gives token ids"


def refuse_what_text_loses(settings: Mapping[str, Any], generator: ResolvedModel) -> None:
    facts, model = generator.engine.facts, generator.model
    if not facts.get("gives_text") or not (tokenizer := model.tokenizer):
        return
    ends = () if settings.get("ignore_eos") else model.eos_ids
    for token, text in tokenizer.special_texts().items():
        for stop in settings.get("stop", ()):
            # An end token ends the answer in the same place anyway.
            if text in stop and not (text == stop and token in ends):
                raise InputError(f"the server takes the special token in the stop {stop!r} out. Remove it, {_WAY_OUT}.")
    if "adds_special_tokens" not in facts:
        return
    for token in settings.get("logit_bias", ()):
        word = tokenizer.decode([token])
        if tokenizer.encode(word, add_special_tokens=facts["adds_special_tokens"]) != [token]:
            raise InputError(
                f"`logit_bias`: the server would take {word!r} for other tokens than {token}. Remove it, {_WAY_OUT}."
            )
    if not facts["echoes"] and not tokenizer.decode(tokenizer.encode("a b", add_special_tokens=False)[1:]).startswith(
        " "
    ):
        raise InputError(
            "this tokenizer drops an answer's first space unless the server repeats the prompt, and it is set not to. "
            f"Unset its `exclude_input_in_output`, {_WAY_OUT}."
        )
