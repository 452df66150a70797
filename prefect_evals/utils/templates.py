"""Sandboxed Jinja over one record. A field that is missing or null is an error, never an empty string."""

import math
import re
from typing import Annotated, Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from pydantic import AfterValidator, TypeAdapter, WrapValidator

from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.utils.json_text import Fields, as_text, dumps, from_cell
from prefect_evals.utils.template_limits import LimitedSandbox, LimitExceeded
from prefect_evals.utils.time_limits import TimedOut, substitute

_MOST_OVERRUNS = 5
_WHOLE_RECORD = "record"
_RESERVED = {"true", "false", "none", "not", "and", "or", "in", "is", "if", "else", "self"}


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


class _Sandbox(LimitedSandbox):
    def __init__(self, *, one_value: bool = False) -> None:
        finalize = _printed_alone if one_value else _printed
        super().__init__(undefined=StrictUndefined, keep_trailing_newline=True, finalize=finalize)
        # A prompt depends on its record alone.
        del self.filters["random"], self.globals["lipsum"]
        self.filters["tojson"] = lambda value: dumps(_defined(value))
        self.filters["fromjson"] = _from_json
        self.filters["regex_replace"] = lambda value, pattern, new: substitute(pattern, new, _printed(value))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and isinstance(argument, int) and re.fullmatch(r"""\s*\[["'{\[].*\]\s*""", obj, re.S):
            raise RowError("it takes one character of a text that spells a list. Write {{ (field | fromjson)[0] }}")
        return super().getitem(obj, argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A field named `items` or `values` wins over the method of that name.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def check_syntax(source: str) -> str:
    try:
        _Sandbox().load(source)
    except TemplateSyntaxError as error:
        hint = 'A field is written {{ name }}, or {{ record["a name"] }}'
        raise ValueError(f"not a valid template: {str(error.message).rstrip('.')}. {hint}") from None
    except (RecursionError, SyntaxError):  # Python compiles it, and has limits of its own.
        raise ValueError("the template is nested too deeply. Flatten it") from None
    return source


TemplateText = Annotated[str, AfterValidator(check_syntax)]
_ONE, _LIST = TypeAdapter[str](TemplateText), TypeAdapter[list[str]](list[TemplateText])


def _one_or_a_list(value: Any, _: Any) -> str | list[str]:
    """A union would report an error once for each of its members."""
    if value == []:
        raise ValueError("the list is empty. Fill it in")
    return _LIST.validate_python(value) if isinstance(value, list) else _ONE.validate_python(value)


Templates = Annotated[str | list[str], WrapValidator(_one_or_a_list)]


def literal(text: str) -> str:
    """A template that gives exactly this text."""
    return printing(ascii(text))


def variable(field: str) -> str:
    """An expression that gives this field."""
    is_a_name = field.isidentifier() and field.lower() not in _RESERVED
    return field if is_a_name else f"{_WHOLE_RECORD}[{dumps(field)}]"


def printing(expression: str) -> str:
    return "{{ " + expression + " }}"


def reading(field: str) -> str:
    return printing(variable(field))


def field_hint(name: str, fields: Fields) -> str:
    """Why a record may lack this field."""
    if any(name.lower() == field.lower() for field in fields):
        return f"{suggest(name, fields)} Letter case counts."
    cells = (cell for value in fields.values() if isinstance(value, str) for cell in re.split("[,;\t]", value[:2000]))
    if any(cell.strip(' "').lower() == name.lower() for cell in cells):
        return "This row looks like the header. Remove the title above the header."
    if len(fields) == 1:
        return f"{suggest(name, fields)} If that is a title above the header, remove it."
    return suggest(name, fields)


class Template:
    def __init__(self, key: str, source: str, *, one_value: bool = False) -> None:
        sandbox = self._sandbox = _Sandbox(one_value=one_value)
        tree = sandbox.parse(source)
        self._key = key
        self._source = source
        self._names = meta.find_undeclared_variables(tree)
        self._subscripts = _constant_subscripts(tree)
        self._template = sandbox.load(source)
        self._overruns = 0
        self.is_constant = not self._names
        self.plain_text = " ".join(node.data for node in tree.find_all(nodes.TemplateData))

    @property
    def field_names(self) -> set[str]:
        return {name for name in self._names | (self._subscripts or set()) if isinstance(name, str)} - {_WHOLE_RECORD}

    def fields_read(self, fields: Fields) -> Fields:
        names = self._names | (set(fields) if self._subscripts is None else self._subscripts)
        return {name: fields[name] for name in sorted(names) if name in fields}

    def fields_missing(self, fields: Fields) -> list[str]:
        return sorted(self.field_names - fields.keys())

    def value(self, fields: Fields, kinds: tuple[type, ...] = (list, dict)) -> Any:
        """With `one_value`: its text, or the list or the object that is all it prints."""
        try:
            return self.render(fields)
        except RowError as error:
            printed = getattr(error.__context__, "values", None)
            if not isinstance(printed, kinds) or self.plain_text.strip() or self._source.count("{{") > 1:
                raise
            return printed

    def values(self, fields: Fields) -> str | list[str]:
        """With `one_value`: its text, or the items of a list that is all it prints."""
        listed = self.value(fields, (list,))
        if isinstance(listed, str):
            return listed
        if any(item is None or isinstance(item, list | dict | Undefined) for item in listed):
            raise RowError(f"`{self._key}`: its list holds a null, a list or an object. Make each item text")
        return [as_text(item) for item in listed]

    def render(self, fields: Fields) -> str:
        self._sandbox.printed = self._sandbox.turns = 0
        try:
            if self.is_constant:
                self._refuse_bare_field_name(fields)
            return self._template.render({_WHOLE_RECORD: fields, **fields})
        except UndefinedError as error:
            name = next((name for name in self.fields_missing(fields) if repr(name) in str(error)), None)
            problem = f"the record has no field {name!r}. {field_hint(name, fields)}" if name else str(error)
            raise RowError(f"`{self._key}`: {problem}") from None
        except (LimitExceeded, TimedOut) as error:
            # Reaching a limit takes time, which must not be spent on every row.
            self._overruns += 1
            error_type = RowError if self._overruns < _MOST_OVERRUNS else InputError
            raise error_type(f"`{self._key}`: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # A template is a small program, and can raise anything.
            raise RowError(f"`{self._key}`: {error}") from None

    def _refuse_bare_field_name(self, fields: Fields) -> None:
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
