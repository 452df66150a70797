"""A Jinja sandbox with limits on the text, loops and numbers that one rendering makes."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Sized
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_LONGEST_TEXT = 50_000_000
_MOST_TURNS = 2_000_000
_TURNS_OF_A_CALL = 20
_MOST_BITS = 2**15


class Excess(Exception):
    """A template has passed a limit."""


def _require_short(length: int) -> None:
    if length > _LONGEST_TEXT:
        raise Excess(f"it makes more text than the limit of {_LONGEST_TEXT:,} characters. Make it print less")


def _short(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        _require_short(len(value))
    return value


def _widths(pattern: str, values: Iterable[Any]) -> int:
    """Those that a format asks for, in itself or by taking them from its values."""
    fields = re.findall(r"%(?:\([^()]*\))?[-+ #.*0-9]+|\{[^{}:]*:(?:[^{}]|\{[^{}]*\})*+\}", pattern)
    written = sum(int(digits[:18]) for field in fields for digits in re.findall("[1-9][0-9]*", field))
    takes_values = any("*" in field or "{" in field[1:] for field in fields)
    return written + sum(abs(each) for each in values if takes_values and isinstance(each, int))


def _replaced(text: str, old: Any, new: Any, count: int | None = None) -> int:
    found = text.count(str(old))
    return len(text) + (found if count is None or count < 0 else min(found, count)) * (len(str(new)) - len(str(old)))


def _joined(items: list[Any], separator: Any) -> int:
    return len(items) * len(str(separator)) + sum(len(each) for each in items if isinstance(each, str))


# About how long a result will be, from the arguments of a filter, or of a method of text.
_FILTER_LENGTHS: dict[str, Callable[..., int]] = {
    "batch": lambda value, linecount, fill_with=None: 0 if fill_with is None else linecount * 8,
    "center": lambda value, width=80: width,
    "format": lambda value, *values, **_: _widths(str(value), values),
    "indent": lambda s, width=4, *_, **__: (str(s).count("\n") + 1) * (len(width) if isinstance(width, str) else width),
    "replace": lambda s, old, new, count=None: _replaced(str(s), old, new, count),
    "round": lambda value, precision=0, method="": abs(precision) * _LONGEST_TEXT // _MOST_BITS,
    "slice": lambda value, slices, fill_with=None: slices * 64,
    "wordwrap": lambda s, width=79, break_long_words=True, wrapstring=None, *_, **__: (
        len(s) // max(width, 1) * len(wrapstring or "")
    ),
}
_METHOD_LENGTHS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), lambda text, width, *_: width),
    "expandtabs": lambda text, tabsize=8: text.count("\t") * tabsize,
    "replace": _replaced,
}


def _foreseeing(function: Callable[..., Any], length: Callable[..., int]) -> Callable[..., Any]:
    # Jinja passes some filters its own state first.
    skipped = hasattr(function, "jinja_pass_arg")

    @functools.wraps(function)
    def checked(*arguments: Any, **keys: Any) -> Any:
        with contextlib.suppress(TypeError):  # The function words its own complaint.
            _require_short(length(*arguments[skipped:], **keys))
        return function(*arguments, **keys)

    return checked


class _Metering(NodeTransformer):
    """Send each loop's items, and the results of `+` and `~`, through the sandbox's checks."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._through("_turns", node.iter)
        return node

    def visit_Add(self, node: nodes.Expr) -> nodes.Node:
        return self._through("_short", self.generic_visit(node))

    visit_Concat = visit_Add

    def _through(self, name: str, node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno, environment=node.environment)


class MeteredSandbox(ImmutableSandboxedEnvironment):
    """Counts for one rendering at a time, and refuses a large result before making it."""

    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, *, finalize: Callable[[Any], str], **options: Any) -> None:
        def counted(value: Any) -> str:
            text = finalize(value)
            self.printed += len(text)
            _require_short(self.printed)
            return text

        super().__init__(finalize=counted, **options)
        self.printed = self.turns = 0
        self.filters |= {name: _foreseeing(self.filters[name], length) for name, length in _FILTER_LENGTHS.items()}
        join = self.filters["join"]

        @functools.wraps(join)
        def checked_join(state: Any, value: Any, d: Any = "", attribute: Any = None) -> Any:
            _require_short(_joined(items := list(value), d))
            return join(state, items, d, attribute)

        # A filter that takes the context is never run while compiling.
        self.filters["_turns"] = pass_context(lambda _, items: self._looping_over(items))
        self.filters |= {"_short": _short, "join": checked_join}

    def metered(self, source: str) -> Any:
        template = self.from_string(_Metering().visit(self.parse(source)))
        # Jinja copies these for each rendering, which is slow from its ChainMap.
        template.globals = dict(template.globals)
        return template

    def concat(self, parts: Iterable[str]) -> str:
        parts = list(parts)
        _require_short(sum(map(len, parts)))
        return "".join(parts)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = {"*": left.bit_length() + right.bit_length(), "**": (abs(left).bit_length() - 1) * max(right, 0)}
            if bits.get(operator, 0) > _MOST_BITS:
                raise Excess(f"it makes a number past the limit of {_MOST_BITS:,} bits. Make that smaller")
        elif operator == "*":
            for items, count in ((left, right), (right, left)):
                if isinstance(items, str | bytes | list | tuple) and items and isinstance(count, int):
                    _require_short(len(str(items)) * count)
        elif operator == "%" and isinstance(left, str):
            _require_short(_widths(left, right if isinstance(right, tuple) else [right]))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keys: Any) -> Any:
        if isinstance(function, Macro | LoopContext):
            self._count_turns(_TURNS_OF_A_CALL)
            if isinstance(function, LoopContext) and arguments:
                arguments = (self._looping_over(arguments[0]), *arguments[1:])
        # The sandbox wraps `format`.
        elif isinstance(text := getattr(getattr(function, "__wrapped__", function), "__self__", None), str):
            if function.__name__ == "join" and arguments:
                arguments = (list(arguments[0]), *arguments[1:])
                _require_short(_joined(arguments[0], text))
            elif function.__name__.startswith("format"):
                _require_short(_widths(text, [*arguments, *keys.values()]))
            elif length := _METHOD_LENGTHS.get(function.__name__):
                function = _foreseeing(function, functools.partial(length, text))
        return super().call(context, function, *arguments, **keys)

    def _looping_over(self, items: Any) -> Any:
        items = items if isinstance(items, Sized) else list(items)
        self._count_turns(len(items))
        return items

    def _count_turns(self, count: int) -> None:
        self.turns += count
        if self.turns > _MOST_TURNS:
            raise Excess(f"its loops and macros pass the limit of {_MOST_TURNS:,} turns. Make it repeat less")
