"""The LaTeX in which models wrap their answers."""

import re

GROUP = r"\{(?:[^{}]|\{[^{}]*\})*+\}"
_FONT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf|tt)|mbox|bm|boldsymbol) ?\{([^{}]*)\}")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|" + GROUP + r")*+\})*+)\}")
_ELEMENT = re.compile(r"<answer>([^<>]*+)</answer>")
_ROOT = re.compile(r"√(?:\(([^()]*)\)|(\d+(?:\.\d+)?|[a-zπ]))")
_POWER = re.compile("[⁻⁰¹²³⁴-⁹]+")
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "\u00d7": r"\times ", "÷": r"\div ", "∞": r"\infty "}
    | {"½": r"\frac{1}{2}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
)


def without_fonts(text: str) -> str:
    """One may lie inside another."""
    return _FONT.sub(r"\1", _FONT.sub(r"\1", text)) if "\\" in text else text


def boxes_in(text: str) -> list[tuple[int, str]]:
    """The start and the content of each box or <answer> element. An empty one only repeats a prompt's instruction."""
    boxes = (box for kind in (_BOX, _ELEMENT) for box in kind.finditer(text))
    return sorted((box.start(), box[1].strip()) for box in boxes if box[1].strip())


def as_latex(text: str) -> str:
    """Its Unicode symbols, of which a reader of LaTeX would see only the digits beside them."""
    text = _ROOT.sub(lambda root: rf"\sqrt{{{root[1] or root[2]}}}", text)
    return _POWER.sub(lambda power: f"^{{{power[0].translate(_LOWERED)}}}", text).translate(_SYMBOLS)
