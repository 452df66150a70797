"""Turn generated ids into text, keeping every space and character."""

import functools

from tokenizers import Tokenizer

BROKEN_CHARACTER = "\ufffd"
_LONGEST_CHARACTER = 4


class Detokenizer:
    """Decodes with the `tokenizers` library, which lacks transformers' clean-up of spaces."""

    def __init__(self, tokenizer_file: str) -> None:
        self._tokenizer = Tokenizer.from_file(tokenizer_file)
        added = self._tokenizer.get_added_tokens_decoder()
        self._special_ids = {token_id for token_id, token in added.items() if token.special}
        self.characters = functools.cache(self._characters)

    def decode(self, ids: list[int], *, skip_special_tokens: bool = False) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens))

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """As a server that is sent this text would."""
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def _characters(self, token: int) -> str:
        """Those that it can add to a text. It is decoded twice, since a first token may lose its space."""
        return self.decode([token, token])

    def tail(self, ids: list[int], count: int) -> tuple[list[int], str]:
        """At least the last `count` ids, and their text, starting on a whole character where one is near."""
        for extra in range(_LONGEST_CHARACTER):
            tail = ids[-count - extra :]
            text = self.decode(tail)
            if not text.startswith(BROKEN_CHARACTER):
                break
        return tail, text

    def continuation(self, context: list[int], ids: list[int]) -> str:
        """The text that `ids` add after `context`. Decoded alone, SentencePiece would drop their first space."""
        return self.decode(context + ids)[len(self.decode(context)) :]

    def without_special_tokens(self, context: list[int], ids: list[int], text: str, kept: list[int]) -> str:
        """Take special tokens out of `text`, a start of the continuation, by position: the same letters may be text."""
        for index in reversed(range(len(ids))):
            if ids[index] in self._special_ids and ids[index] not in kept:
                start, end = (len(self.continuation(context, ids[:count])) for count in (index, index + 1))
                text = text[:start] + text[end:]
        return text
