"""The keys of a benchmark's `tools`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from prefect_evals.sandbox.limits import Limits
from prefect_evals.tools.calls.schema import read_tool
from prefect_evals.utils.config_model import ConfigModel, Count, Label, Location, Text, on_or_off, one_or_many


def _function_or_schema(value: JsonValue) -> JsonValue:
    if not isinstance(value, str):
        read_tool(value)
    elif not re.fullmatch(r"\w+(\.\w+)*:\w+", value) or ".py:" in value:
        raise ValueError(f"{value!r} names no function. Write shop:price for the function `price` in shop.py")
    return value


class Tools(ConfigModel):
    functions: Annotated[list[Annotated[JsonValue, AfterValidator(_function_or_schema)]], one_or_many] = Field(
        default_factory=list
    )
    column: Text | None = None
    folder: Location | None = None
    version: Label | None = None
    protocol: Literal["json", "native"] | None = None
    system_file: Location | None = None
    constrain: bool | None = None
    max_steps: Count = 50
    max_errors: int = Field(default=3, ge=0, strict=True)
    timeout: float = Field(default=30, gt=0)
    max_result: Count = 4000
    concurrency: Annotated[Count, Field(le=256)] = 8
    sandbox: Annotated[Limits | None, BeforeValidator(on_or_off)] = None
    expected: Text | None = None
    expected_in: Text | None = None

    @property
    def python_functions(self) -> list[str]:
        return [function for function in self.functions if isinstance(function, str)]

    @model_validator(mode="before")
    @classmethod
    def _or_just_the_functions(cls, value: Any) -> Any:
        return {"functions": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not (self.functions or self.column):
            raise ValueError("there is no tool. List `functions`, or name the `column` that holds each record's")
        if self.protocol == "native" and (self.system_file or self.constrain):
            key = "system_file" if self.system_file else "constrain"
            raise ValueError(f"`{key}` belongs to `protocol: json`. Set that, or remove it")
        if self.sandbox and not self.python_functions:
            raise ValueError("`sandbox` is for Python functions, and there is none. Remove it")
        if self.expected_in and not self.expected:
            raise ValueError("`expected_in` says where the `expected` column lies. Name that too")
        return self
