"""Sandboxed Jinja over one record. A field that is missing or null is an error, never an empty string."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Annotated, Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes, pass_context
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer
from pydantic import AfterValidator, TypeAdapter, WrapValidator

from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.jsontext import as_text, dumps, from_cell

_LONGEST_TEXT = 50_000_000
_MOST_TURNS = 2_000_000
_TURNS_OF_A_CALL = 20
_MOST_BITS = 2**15
_MOST_EXCESSES = 5
_WHOLE_RECORD = "record"
_RESERVED = ("true", "false", "none", "True", "False", "None", "not", "self")


def _defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def _printed(value: Any) -> str:
    if _defined(value) is None or (isinstance(value, float) and math.isnan(value)):
        raise RowError("a value that it prints is null. Fill it in, or write {{ field or '' }}")
    if callable(value):
        raise RowError("it prints a function, not a field. Check the name")
    return as_text(value)


class _Several(Exception):
    def __init__(self, values: Any) -> None:
        super().__init__("it prints a list or an object. Pick one value, as in {{ answers[0] }}")
        self.values = values


def _printed_alone(value: Any) -> str:
    if isinstance(value, list | dict):
        raise _Several(value)
    return _printed(value)


def _from_json(value: Any) -> Any:
    return from_cell(value) if isinstance(_defined(value), str) else value


class _Excess(Exception):
    """A template has passed a limit."""


def _require_short(length: int) -> None:
    if length > _LONGEST_TEXT:
        raise _Excess(f"it makes more text than the limit of {_LONGEST_TEXT:,} characters. Make it print less")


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


class _MeteredSandbox(ImmutableSandboxedEnvironment):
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
                raise _Excess(f"it makes a number past the limit of {_MOST_BITS:,} bits. Make that smaller")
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
            raise _Excess(f"its loops and macros pass the limit of {_MOST_TURNS:,} turns. Make it repeat less")


class _Sandbox(_MeteredSandbox):
    def __init__(self, *, one_value: bool = False) -> None:
        finalize = _printed_alone if one_value else _printed
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
        # A prompt depends on its record alone.
        del self.filters["random"], self.globals["lipsum"]
        self.filters["tojson"] = lambda value: dumps(_defined(value))
        self.filters["fromjson"] = _from_json
        self.filters["regex_replace"] = lambda value, pattern, new: re.sub(pattern, new, _printed(value))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and isinstance(argument, int) and re.fullmatch(r"""\s*\[["'{\[].*\]\s*""", obj, re.S):
            raise RowError("it takes one character of a text that spells a list. Write {{ (field | fromjson)[0] }}")
        return super().getitem(obj, argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field named `items` or `values` wins over the method of that name.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def check_syntax(source: str) -> str:
    try:
        _Sandbox().metered(source)
    except TemplateSyntaxError as error:
        hint = 'A field is written {{ name }}, or {{ record["a name"] }}'
        raise ValueError(f"not a valid template: {str(error.message).rstrip('.')}. {hint}") from None
    except (RecursionError, SyntaxError):  # Python compiles it, and has limits of its own.
        raise ValueError("the template is nested too deeply. Flatten it") from None
    return source


TemplateText = Annotated[str, AfterValidator(check_syntax)]
_ONE, _LIST = TypeAdapter[str](TemplateText), TypeAdapter[list[str]](list[TemplateText])


def _one_or_a_list(value: Any, _: Any) -> str | list[str]:
    """A union would report a fault once for each of its members."""
    if value == []:
        raise ValueError("the list is empty. Fill it in")
    return _LIST.validate_python(value) if isinstance(value, list) else _ONE.validate_python(value)


Templates = Annotated[str | list[str], WrapValidator(_one_or_a_list)]


def literal(text: str) -> str:
    """A template that gives exactly this text."""
    return "{{ " + ascii(text) + " }}"


def reading(field: str) -> str:
    """A template that gives this field."""
    is_a_name = field.isidentifier() and field not in _RESERVED
    return "{{ " + (field if is_a_name else f"{_WHOLE_RECORD}[{dumps(field)}]") + " }}"


def field_hint(name: str, fields: Mapping[str, Any]) -> str:
    """Why a record may lack this field."""
    if any(name.lower() == each.lower() for each in fields):
        return f"{suggest(name, fields)} Letter case counts."
    cells = (cell for value in fields.values() if isinstance(value, str) for cell in re.split("[,;\t]", value[:2000]))
    if any(cell.strip(' "').lower() == name.lower() for cell in cells):
        return "This row looks like the header. Remove the title above the header."
    return suggest(name, fields) + " If that is a title above the header, remove it." * (len(fields) == 1)


class Template:
    def __init__(self, key: str, source: str, *, one_value: bool = False) -> None:
        sandbox = self._sandbox = _Sandbox(one_value=one_value)
        tree = sandbox.parse(source)
        self._key = key
        self._source = source
        self._names = meta.find_undeclared_variables(tree)
        self._subscripts = _constant_subscripts(tree)
        self._template = sandbox.metered(source)
        self._excesses = 0
        self.is_constant = not self._names
        self.plain_text = " ".join(node.data for node in tree.find_all(nodes.TemplateData))

    def fields_read(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        names = self._names | (set(fields) if self._subscripts is None else self._subscripts)
        return {name: fields[name] for name in sorted(names) if name in fields}

    def fields_missing(self, fields: Mapping[str, Any]) -> list[str]:
        names = self._names | (self._subscripts or set())
        return sorted(name for name in names - {_WHOLE_RECORD, *fields} if isinstance(name, str))

    def values(self, fields: Mapping[str, Any]) -> str | list[str]:
        """With `one_value`: its text, or the items of a list that is all it prints."""
        try:
            return self.render(fields)
        except RowError as error:
            listed = getattr(error.__context__, "values", None)
            if not isinstance(listed, list) or self.plain_text.strip() or self._source.count("{{") > 1:
                raise
        if any(each is None or isinstance(each, list | dict | Undefined) for each in listed):
            raise RowError(f"`{self._key}`: its list holds a null, a list or an object. Make each item text")
        return [as_text(each) for each in listed]

    def render(self, fields: Mapping[str, Any]) -> str:
        self._sandbox.printed = self._sandbox.turns = 0
        try:
            if self.is_constant:
                self._refuse_bare_field_name(fields)
            return self._template.render({_WHOLE_RECORD: fields, **fields})
        except UndefinedError as error:
            name = next((name for name in self.fields_missing(fields) if repr(name) in str(error)), None)
            problem = f"the record has no field {name!r}. {field_hint(name, fields)}" if name else str(error)
            raise RowError(f"`{self._key}`: {problem}") from None
        except _Excess as error:
            # Reaching a limit takes time, which must not be spent on every row.
            self._excesses += 1
            raise (RowError if self._excesses < _MOST_EXCESSES else InputError)(f"`{self._key}`: {error}") from None
        except Exception as error:  # A template is a small program, and can raise anything.
            raise RowError(f"`{self._key}`: {error}") from None

    def _refuse_bare_field_name(self, fields: Mapping[str, Any]) -> None:
        for name in fields:
            if name and (self._source == name or f"{{{name}}}" in self.plain_text):
                raise RowError(f"it names the field {name!r} but does not read it. Write {reading(name)}")


def _constant_subscripts(tree: nodes.Template) -> set[str] | None:
    """The fields read as `record["name"]` or `record.name`, or `None` if the record is also used whole."""
    uses = [node for node in tree.find_all(nodes.Name) if node.name == _WHOLE_RECORD]
    names = [
        node.arg.value
        for node in tree.find_all(nodes.Getitem)
        if node.node in uses and isinstance(node.arg, nodes.Const)
    ]
    names += [node.attr for node in tree.find_all(nodes.Getattr) if node.node in uses and not hasattr(dict, node.attr)]
    return set(names) if len(names) == len(uses) else None
