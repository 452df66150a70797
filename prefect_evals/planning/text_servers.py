"""What cannot be asked of a server that speaks text, though its tokenizer is known."""

from prefect_evals.engines.base import Capabilities
from prefect_evals.errors import InputError
from prefect_evals.models.model import Model
from prefect_evals.spec import Generation

_REMEDY = "or use a model or an API that gives token ids"


def refuse_what_text_loses(settings: Generation, model: Model, server: Capabilities) -> None:
    tokenizer = model.tokenizer
    if not (server.gives_text and tokenizer):
        return
    end_ids = () if settings.ignore_eos else model.eos_ids
    for token, text in tokenizer.special_texts().items():
        for stop in settings.stop or ():
            # An end token ends the output in the same place anyway.
            if text in stop and not (text == stop and token in end_ids):
                raise InputError(f"the server takes the special token in the stop {stop!r} out. Remove it, {_REMEDY}.")
    if server.tokenizes_with_special_tokens is None:
        return
    for token in settings.logit_bias or ():
        word = tokenizer.decode([token])
        if tokenizer.encode(word, add_special_tokens=server.tokenizes_with_special_tokens) != [token]:
            raise InputError(
                f"`logit_bias`: the server would take {word!r} for other tokens than {token}. Remove it, {_REMEDY}."
            )
    second_word = tokenizer.decode(tokenizer.encode("a b", add_special_tokens=False)[1:])
    if not (server.echoes_prompt or second_word.startswith(" ")):
        raise InputError(
            "this tokenizer drops an answer's first space unless the server repeats the prompt, and it is set not to. "
            f"Unset its `exclude_input_in_output`, {_REMEDY}."
        )
