"""The `export` key: the trackers that get each run's results."""

import re
from importlib.util import find_spec
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from prefect_evals.errors import InputError
from prefect_evals.utils.config_model import ConfigModel, Text, one_or_many


def _is_a_tracker(address: str) -> str:
    if address.startswith("wandb://"):
        if not re.fullmatch(r"wandb://([\w.-]+/)?[^/\\#?%:]{1,128}", address):
            raise ValueError("write wandb://PROJECT or wandb://ENTITY/PROJECT, with none of \\ # ? % : in the names")
    elif not re.fullmatch(r"mlflow://.{1,500}", address):
        raise ValueError("write mlflow://EXPERIMENT or wandb://PROJECT")
    elif re.match(r"mlflow://([^/]*:\d+(/|$)|[^/]*:[^/]*@|https?:)", address):
        raise ValueError("mlflow:// takes an experiment's name. Put the server's address in MLFLOW_TRACKING_URI")
    return address


def _is_a_models_alias(text: str) -> str:
    found = re.fullmatch(r"[^/:@]+@([\w-]{1,255})", text, re.ASCII)
    if not found:
        raise ValueError("write MODEL@ALIAS, such as support-bot@champion")
    if re.fullmatch(r"latest|v\d+", found[1], re.IGNORECASE):
        raise ValueError(f"MLflow reserves the alias {found[1]!r}. Choose another, such as champion")
    return text


class Export(ConfigModel):
    to: Annotated[Text, AfterValidator(_is_a_tracker)]
    rows: bool = False
    alias: Annotated[Text, AfterValidator(_is_a_models_alias)] | None = None

    @property
    def tracker(self) -> str:
        """Also the name of its library, and of our extra."""
        return self.to.partition("://")[0]

    @property
    def project(self) -> str:
        return self.to.partition("://")[2]

    def require_library(self) -> None:
        if not find_spec(self.tracker):
            raise InputError(f"Cannot export to {self.to}: install prefect-evals with its [{self.tracker}] extra.")

    @model_validator(mode="after")
    def _has_a_registry(self) -> Self:
        if self.alias and self.tracker != "mlflow":
            raise ValueError("`alias` moves an alias in MLflow's registry. Remove it, or export to mlflow://")
        return self


def _address_alone(value: Any) -> Any:
    return {"to": value} if isinstance(value, str) else value


Exports = Annotated[list[Annotated[Export, BeforeValidator(_address_alone)]], Field(min_length=1), one_or_many]


def export_to(to: str, *, rows: bool, alias: str | None) -> Export:
    """From a command's flags."""
    try:
        export = Export(to=to, rows=rows, alias=alias)
    except ValidationError as error:
        first = error.errors()[0]
        flag = first["loc"][0] if first["loc"] else "alias"
        raise InputError(f"--{flag}: {first['msg'].removeprefix('Value error, ')}.") from None
    export.require_library()
    return export
