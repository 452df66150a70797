"""The LaTeX in which models wrap their answers."""

import re

GROUP = r"\{(?:[^{}]|\{[^{}]*\})*+\}"
_FONT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf|tt)|mbox|bm|boldsymbol) ?\{([^{}]*)\}")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|" + GROUP + r")*+\})*+)\}")


def without_fonts(text: str) -> str:
    """One may lie inside another."""
    return _FONT.sub(r"\1", _FONT.sub(r"\1", text)) if "\\" in text else text


def boxes_in(text: str) -> list[tuple[int, str]]:
    """The start and the content of each. An empty one only repeats a prompt's instruction."""
    return [(box.start(), box[1].strip()) for box in _BOX.finditer(text) if box[1].strip()]
