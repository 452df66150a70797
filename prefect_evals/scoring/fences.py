"""Find the code in an answer that is written in Markdown."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"^([ \t]*)(`{3,})[ \t]*([^\s`]*)[^`\n]*$", re.MULTILINE)
_FENCE_AFTER_TEXT = re.compile(r"^([^`\n]+)(`{3,}(?:py|python3?)?[ \t\r]*)$", re.MULTILINE | re.IGNORECASE)
_PYTHON = ("", "py", "python", "python3")
_DEFINES = re.compile(r"^\s*(?:async def|def|class) ", re.MULTILINE)


def until_fence(answer: str) -> str:
    """For an answer whose prompt has opened the block."""
    return answer.partition("```")[0]


def fenced_code(answer: str) -> str:
    """The first block of Python that defines something, since others show how to use it. With no block, all of it."""
    answer = _with_fences_on_their_own_lines(answer)
    fences = list(_FENCE.finditer(answer))
    closes_the_prompts = len(fences) % 2 == 1 and not fences[0][3] and answer[: fences[0].start()].strip()
    if closes_the_prompts:
        return answer[: fences[0].start()]
    blocks = [code for language, code in _blocks(answer, iter(fences)) if language.lower() in _PYTHON]
    return next(filter(_DEFINES.search, blocks), blocks[0] if blocks else answer)


def _with_fences_on_their_own_lines(answer: str) -> str:
    """Models also put a fence at the end of a line of text. Where the others pair up, such ticks belong to the code."""
    count = len(_FENCE.findall(answer))
    if count and count % 2 == 0:
        return answer
    return _FENCE_AFTER_TEXT.sub(lambda line: f"{line[1]}\n{line[2]}" if line[1].strip() else line[0], answer)


def _blocks(answer: str, fences: Iterator[re.Match[str]]) -> Iterator[tuple[str, str]]:
    """Each one's language and text. The last may have been cut off."""
    for opening in fences:
        indent, ticks, language = opening.groups()
        closing = next((fence for fence in fences if len(fence[2]) >= len(ticks) and not fence[3]), None)
        text = answer[opening.end() + 1 : closing.start() if closing else None]
        yield language, "".join(line.removeprefix(indent) for line in text.splitlines(keepends=True))
