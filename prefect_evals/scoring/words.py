"""The words of a text in any script. Where a script has no spaces, each character counts as one."""

import unicodedata

import regex

_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\u3001\u3002\uff0c]"
)
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_PUNCTUATION = regex.compile(r"[\p{P}$+<=>^`|~]")


def spaced(text: str) -> str:
    return text if text.isascii() else str(_UNSPACED.sub(r" \g<0> ", text))


def folded(text: str) -> str:
    """In lower case, with one spelling for each accented letter."""
    return unicodedata.normalize("NFC", text.lower())


def words_in(text: str) -> list[str]:
    return list(_WORD.findall(spaced(folded(text))))


def without_punctuation(text: str) -> str:
    return str(_PUNCTUATION.sub("", text))
