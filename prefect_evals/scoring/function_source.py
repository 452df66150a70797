"""What a function's source tells without a call, which could cost its user money."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from prefect_evals.utils.json_text import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def inner_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return inner_function(function.func) if isinstance(function, functools.partial) else function


def code_digest(function: Callable[..., Any]) -> str | None:
    """Of the function's own text, without its comments and layout."""
    try:
        return digest(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):  # It has no source of its own.
        return None


def live_code_digest(function: Callable[..., Any]) -> str | None:
    """With the plain values that a partial or a closure holds, such as a threshold."""
    inner = inner_function(function)
    definition = _definition_of(inner)
    code = digest(ast.unparse(definition)) if isinstance(definition, ast.Lambda) else code_digest(inner)
    held = dict(inspect.getclosurevars(inner).nonlocals) if inspect.isfunction(inner) else {}
    if isinstance(function, functools.partial):
        held |= function.keywords | {str(index): value for index, value in enumerate(function.args)}
    plain = {name: repr(value) for name, value in held.items() if isinstance(value, str | int | float)}
    return digest(code, plain) if plain else code


def keys_returned(function: Callable[..., Any]) -> list[str]:
    """Of the dicts that it returns, where its source spells them all out."""
    if not (definition := _definition_of(inner_function(function))):
        return []
    nodes = list(_own_nodes(definition))
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    keys: list[str] = []
    for value in [definition.body] if isinstance(definition, ast.Lambda) else returned:
        found = _keys_of_variable(value.id, nodes) if isinstance(value, ast.Name) else _keys_of(value)
        if found is None:
            return []
        keys += found
    return list(dict.fromkeys(keys))


def _definition_of(function: Callable[..., Any]) -> Definition | None:
    try:
        function = inspect.unwrap(function)
        lines, _ = inspect.findsource(function)
        nodes, line = ast.walk(ast.parse("".join(lines))), function.__code__.co_firstlineno
    except (OSError, TypeError, SyntaxError, ValueError, AttributeError):
        return None
    found = [node for node in nodes if isinstance(node, Definition) and _first_line(node) == line]
    if function.__name__ != "<lambda>":
        found = [node for node in found if not isinstance(node, ast.Lambda)]
    return found[0] if len(found) == 1 else None


def _first_line(definition: Definition) -> int:
    decorators = [] if isinstance(definition, ast.Lambda) else definition.decorator_list
    return decorators[0].lineno if decorators else definition.lineno


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, Definition | ast.ClassDef):
            yield node
            yield from _own_nodes(node)


def _keys_of(value: ast.expr) -> list[str] | None:
    """`None` where they cannot be told."""
    match value:
        case ast.Constant(value=None):
            return []
        case ast.Dict(keys=keys):
            return _all_texts([key.value if isinstance(key, ast.Constant) else None for key in keys])
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return _all_texts([keyword.arg for keyword in keywords])
        case ast.IfExp(body=body, orelse=orelse):
            first, second = _keys_of(body), _keys_of(orelse)
            return None if first is None or second is None else first + second
    return None


def _keys_of_variable(name: str, nodes: list[ast.AST]) -> list[str] | None:
    """Of one that is given dicts and items. Any other use, such as `update`, might add more."""
    keys: list[str] = []
    other_uses = 0
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(used)], value) | ast.AnnAssign(ast.Name(used), _, ast.expr() as value) if (
                used == name
            ):
                if (found := _keys_of(value)) is None:
                    return None
                keys += found
                other_uses -= 1
            case ast.Subscript(ast.Name(used), ast.Constant(str(key))) if used == name:
                keys.append(key)
                other_uses -= 1
            case ast.Return(ast.Name(used)) if used == name:
                other_uses -= 1
            case ast.Name(used) if used == name:
                other_uses += 1
    return None if other_uses else keys


def _all_texts(keys: list[Any]) -> list[str] | None:
    return keys if all(key and isinstance(key, str) for key in keys) else None
