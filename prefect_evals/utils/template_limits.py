"""A Jinja sandbox that limits the text, loops and numbers of one rendering. `docs/spec.md` lists the limits."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Sized
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment

_LONGEST_TEXT = 50_000_000
_MOST_TURNS = 2_000_000
_TURNS_OF_A_CALL = 20
_MOST_BITS = 2**15
# The part of `%05d` or `{:>5}` that holds a width.
_FORMAT_FIELD = re.compile(r"%(?:\([^()]*\))?[-+ #.*0-9]+|\{[^{}:]*:(?:[^{}]|\{[^{}]*\})*+\}")


class LimitExceeded(Exception):
    """A template has passed a limit."""


def _require_short(length: int) -> None:
    if length > _LONGEST_TEXT:
        raise LimitExceeded(f"it makes more text than the limit of {_LONGEST_TEXT:,} characters. Make it print less")


def _short(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        _require_short(len(value))
    return value


def _formatted(pattern: Any, /, *values: Any, **named: Any) -> int:
    """The sum of its widths. `%*d` and `{:{}}` take theirs from the values."""
    fields = _FORMAT_FIELD.findall(str(pattern))
    widths = [int(digits[:18]) for field in fields for digits in re.findall("[1-9][0-9]*", field)]
    if any("*" in field or "{" in field[1:] for field in fields):
        widths += [abs(value) for value in (*values, *named.values()) if isinstance(value, int)]
    return sum(widths)


def _replaced(s: Any, old: Any, new: Any, count: int | None = None) -> int:
    found = str(s).count(str(old))
    replacements = found if count is None or count < 0 else min(found, count)
    return len(str(s)) + replacements * (len(str(new)) - len(str(old)))


def _joinable(items: Iterable[Any], separator: Any) -> list[Any]:
    """A list, since measuring would use up an iterator."""
    items = list(items)
    _require_short(len(items) * len(str(separator)) + sum(len(item) for item in items if isinstance(item, str)))
    return items


# One call of these filters, or methods of text, could fill the memory. Each entry estimates its result's length.
_LENGTHS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), lambda value, width=80, *_: width),
    "batch": lambda value, linecount, fill_with=None: 0 if fill_with is None else linecount * 8,
    "expandtabs": lambda text, tabsize=8: text.count("\t") * tabsize,
    "format": _formatted,
    "indent": lambda s, width=4, *_, **__: (str(s).count("\n") + 1) * (len(width) if isinstance(width, str) else width),
    "replace": _replaced,
    "round": lambda value, precision=0, method="": abs(precision) * _LONGEST_TEXT // _MOST_BITS,
    "slice": lambda value, slices, fill_with=None: slices * 64,
    "wordwrap": lambda s, width=79, break_long_words=True, wrapstring=None, *_, **__: (
        len(s) // max(width, 1) * len(wrapstring or "")
    ),
}


def _measured(function: Callable[..., Any], length: Callable[..., int]) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja passes some filters its own state first.

    @functools.wraps(function)
    def checked(*arguments: Any, **keys: Any) -> Any:
        with contextlib.suppress(TypeError):  # The call itself reports wrong arguments.
            _require_short(length(*arguments[first:], **keys))
        return function(*arguments, **keys)

    return checked


class LimitedSandbox(ImmutableSandboxedEnvironment):
    """Counts for one rendering at a time. Set `printed` and `turns` to 0 before the next."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, *, finalize: Callable[[Any], str], **options: Any) -> None:
        def counted(value: Any) -> str:
            text = finalize(value)
            self.printed += len(text)
            _require_short(self.printed)
            return text

        super().__init__(finalize=counted, **options)
        self.printed = self.turns = 0
        self.filters |= {name: _measured(self.filters[name], _LENGTHS[name]) for name in _LENGTHS.keys() & self.filters}
        join = self.filters["join"]
        self.filters["join"] = functools.wraps(join)(
            lambda state, value, d="", attribute=None: join(state, _joinable(value, d), d, attribute)
        )
        self.filters["_short"] = _short
        # A filter that takes the context is never run while compiling.
        self.filters["_turns"] = pass_context(lambda _, items: self._looping_over(items))

    def load(self, source: str) -> Template:
        """The sandbox has no hook for loops or for `~`, so each gets a filter, as in `for a in b | _turns`."""
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_turns", [], [], None, None)
        for concat in list(tree.find_all(nodes.Concat)):
            concat.nodes = [nodes.Filter(nodes.Concat(concat.nodes), "_short", [], [], None, None)]
        tree.set_lineno(1).set_environment(self)
        template = self.from_string(tree)
        # Jinja copies these for each rendering, which is slow from its ChainMap.
        template.globals = dict(template.globals)
        return template

    def concat(self, parts: Iterable[str]) -> str:
        parts = list(parts)
        _require_short(sum(map(len, parts)))
        return "".join(parts)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+":
            return _short(left + right)
        if isinstance(left, int) and isinstance(right, int):
            bits = {"*": left.bit_length() + right.bit_length(), "**": (abs(left).bit_length() - 1) * max(right, 0)}
            if bits.get(operator, 0) > _MOST_BITS:
                raise LimitExceeded(f"it makes a number past the limit of {_MOST_BITS:,} bits. Make that smaller")
        elif operator == "*":
            items, count = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(items, str | bytes | list | tuple) and items and isinstance(count, int):
                _require_short(len(str(items)) * count)
        elif operator == "%" and isinstance(left, str):
            values = right if isinstance(right, tuple) else [right]
            _require_short(_formatted(left, *values))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keys: Any) -> Any:
        # The text whose method this is, if any. The sandbox wraps `format`.
        text = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        if isinstance(function, Macro | LoopContext):
            self._count_turns(_TURNS_OF_A_CALL)
        if isinstance(function, LoopContext) and arguments:
            arguments = (self._looping_over(arguments[0]), *arguments[1:])
        elif isinstance(text, str) and function.__name__ == "join" and arguments:
            arguments = (_joinable(arguments[0], text), *arguments[1:])
        elif isinstance(text, str) and function.__name__ in ("format", "format_map"):
            _require_short(_formatted(text, *arguments, **keys))
        elif isinstance(text, str) and function.__name__ in _LENGTHS:
            function = _measured(function, functools.partial(_LENGTHS[function.__name__], text))
        return super().call(context, function, *arguments, **keys)

    def _looping_over(self, items: Any) -> Any:
        items = items if isinstance(items, Sized) else list(items)
        self._count_turns(len(items))
        return items

    def _count_turns(self, count: int) -> None:
        self.turns += count
        if self.turns > _MOST_TURNS:
            raise LimitExceeded(f"its loops and macros pass the limit of {_MOST_TURNS:,} turns. Make it repeat less")
