"""List what users' programs may rely on. Run as a script, it prints the lines of `public_surface.txt`."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

from ruamel.yaml import YAML

from prefect_evals import Spec
from prefect_evals.cli import app
from prefect_evals.engines import EngineOptions
from prefect_evals.engines.registry import ENGINES
from prefect_evals.engines.registry import GROUP as ENGINE_GROUP
from prefect_evals.scoring.base import Scorer
from prefect_evals.scoring.custom import GROUP, Function
from prefect_evals.scoring.registry import SCORERS
from prefect_evals.spec.builtin import built_in_names
from prefect_evals.utils.config_model import ConfigModel

DEPLOYMENTS = Path(__file__).parents[1] / "deployments/prefect.yaml"


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(getattr(function, "fn", function)).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        yield f"{name}({parameter.name}{place}{', required' if parameter.default is parameter.empty else ''})"


def python_names():
    for module in map(
        importlib.import_module, [f"prefect_evals{part}" for part in ("", ".flows", ".tasks", ".blocks", ".engines")]
    ):
        for name in module.__all__:
            yield (full := f"python {module.__name__}.{name}")
            if not inspect.isclass(member := getattr(module, name)):
                yield from arguments(full, member)
            elif hasattr(member, "model_fields"):
                yield from (f"{full}({field})" for field in member.model_fields)
            elif dataclasses.is_dataclass(member) or hasattr(member, "_fields"):
                yield from (f"{full}.{field}" for field in member.__annotations__)
            elif "__init__" in vars(member):
                yield from (line for line in arguments(full, member.__init__) if "(self" not in line)


def commands():
    for name in (name for name in app if not name.startswith("-")):
        yield f"command {name}"
        for argument in app[name].assemble_argument_collection(default_parameter=app.default_parameter):
            if not argument.children:
                required = ", required" if argument.required else ""
                yield from (f"command {name} {flag}{required}" for flag in argument.names if flag.startswith("-"))
                if argument.index is not None:
                    yield f"command {name} {argument.field_info.name.upper()} at {argument.index}{required}"


def within(annotation):
    yield annotation
    if typing.get_origin(annotation) is not typing.Literal:
        for inner in typing.get_args(annotation):
            yield from within(inner)


def keys(prefix, section):
    for name, field in section.model_fields.items():
        key = f"{prefix}{field.alias or name}"
        yield key + (", required" if field.is_required() else "")
        for part in within(field.annotation):
            if typing.get_origin(part) is typing.Literal:
                yield from (f"{key}: {value}" for value in typing.get_args(part) if name != "name")
            elif inspect.isclass(part) and issubclass(part, ConfigModel) and part not in (EngineOptions, Scorer):
                yield from keys(f"{key}.", part)


def entrypoints():
    for deployment in YAML(typ="safe").load(DEPLOYMENTS)["deployments"]:
        module, _, name = deployment["entrypoint"].rpartition(".")
        flow = getattr(importlib.import_module(module), name)
        yield (full := f"entrypoint {deployment['entrypoint']} as {flow.name}")
        yield from arguments(full, flow)


def surface():
    lines = {
        *python_names(),
        *commands(),
        *keys("spec ", Spec),
        *entrypoints(),
        f"plugins {GROUP}",
        f"plugins {ENGINE_GROUP}",
    }
    for noun, kinds in {"engine": ENGINES, "scorer": SCORERS | {"MODULE:FUNCTION": Function}}.items():
        lines.update(line for name, kind in kinds.items() for line in keys(f"{noun} {name} ", kind))
    return lines | {f"built-in {name}" for name in built_in_names()}


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
