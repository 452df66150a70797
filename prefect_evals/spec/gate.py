"""The keys that set candidates against one another."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, TypeAdapter, WrapValidator, model_validator

from prefect_evals.utils.config_model import ConfigModel, Text, one_or_many
from prefect_evals.utils.references import require_alias

_Margin = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
_OVERALL, _BY_METRIC = TypeAdapter[float](_Margin), TypeAdapter[dict[str, float]](dict[Text, _Margin])


def _overall_or_by_metric(value: Any, _: Any) -> float | dict[str, float]:
    """A union would report an error once for each of its members."""
    if isinstance(value, str):
        raise ValueError("expected a number in the metric's own units, such as 0.03 for 3 points of accuracy")
    return _BY_METRIC.validate_python(value) if isinstance(value, Mapping) else _OVERALL.validate_python(value)


class Gate(ConfigModel):
    baseline: Text | None = None
    max_drop: Annotated[float | dict[str, float], WrapValidator(_overall_or_by_metric)] | None = None
    floors: dict[Text, Annotated[float, Field(strict=True)]] = Field(default_factory=dict)
    candidates: Annotated[list[str], Field(min_length=1), one_or_many] | None = None
    ignore: Annotated[list[Text], one_or_many] = Field(default_factory=list)
    max_uneven: float = Field(default=0.05, ge=0, lt=1)
    max_flipped: float = Field(default=0.25, ge=0, lt=1)
    promote: Annotated[Text, AfterValidator(require_alias)] | None = None

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if (self.baseline is None) != (self.max_drop in (None, {})):
            raise ValueError("`baseline` and `max_drop` go together, as in {baseline: base, max_drop: 0.03}. Give both")
        if not (self.baseline or self.floors):
            raise ValueError("it checks nothing. Give it a `baseline` and `max_drop`, or `floors`")
        if self.ignore and not self.baseline:
            raise ValueError(
                "`ignore` leaves something out of the comparison with a `baseline`. Name one, or remove it"
            )
        return self

    def margin(self, benchmark: str, metric: str) -> float | None:
        if {benchmark, *keys_for(benchmark, metric)} & set(self.ignore):
            return None
        return _for(self.max_drop, benchmark, metric) if isinstance(self.max_drop, dict) else self.max_drop

    def floor(self, benchmark: str, metric: str) -> float | None:
        return _for(self.floors, benchmark, metric)


def keys_for(benchmark: str, metric: str) -> tuple[str, str]:
    """What may name a metric in `max_drop` and `floors`, the narrower first."""
    return f"{benchmark}.{metric}", metric


def _for(values: Mapping[str, float], benchmark: str, metric: str) -> float | None:
    return next((values[key] for key in keys_for(benchmark, metric) if key in values), None)


class Drift(ConfigModel):
    reference: Text
