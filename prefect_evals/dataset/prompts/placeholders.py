"""The tokens with which a chat template marks an image's place, for the processor to expand."""

from collections.abc import Callable

from prefect_evals.dataset.prompts.messages import ChatMessage, turn
from prefect_evals.errors import InputError, RowError
from prefect_evals.models.tokenizer import Tokenizer


class Placeholder:
    def __init__(self, apply_chat: Callable[[list[ChatMessage]], str], tokenizer: Tokenizer) -> None:
        question = turn("user", "What is this?")
        try:
            plain, with_image = apply_chat([question]), apply_chat([question | {"image_offsets": [0]}])
        except RowError:
            plain = with_image = ""
        added = [text for text in tokenizer.added_texts() if with_image.count(text) > plain.count(text)]
        self._tokens = sorted(filter(str.strip, added), key=with_image.index)
        if not self._tokens:
            raise InputError("the chat template leaves images out. Use the model's own, or correct `chat_template`.")
        self._counts = [(plain.count(token), with_image.count(token) - plain.count(token)) for token in self._tokens]
        self.text = "".join(self._tokens)

    def require_one_for_each(self, prompt: str, images: int) -> None:
        for token, (without, for_each) in zip(self._tokens, self._counts, strict=True):
            if not without and prompt.count(token) > images * for_each:
                raise RowError(
                    f"its text holds {token}, which the model would take for another image. Take it out, as in "
                    f"{{{{ question | replace('{token}', '') }}}}"
                )
            if prompt.count(token) < images * for_each:
                raise RowError("the chat template leaves out one of its images. Give it fewer, or change the template")
