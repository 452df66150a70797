"""The keys that set candidates against one another."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, WrapValidator, model_validator

from prefect_evals.utils.config_model import ConfigModel, Text, one_or_many
from prefect_evals.utils.references import require_alias

Rule = Literal["confident", "observed", "unless_worse"]


def _is_a_share(recovery: float) -> float:
    if recovery > 2:
        raise ValueError("expected a share of the baseline's score, such as 0.99 for 99%")
    return recovery


_Margin = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
_Recovery = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False), AfterValidator(_is_a_share)]
_Broken = Annotated[int, Field(ge=0, strict=True)]
_Share = Annotated[float, Field(gt=0, le=1, strict=True)]
_Weight = Annotated[float, Field(gt=0, le=10**12, strict=True)]
_WEIGHTS = TypeAdapter[dict[str, float]](Annotated[dict[Text, _Weight], Field(min_length=1)])


def _one_or_by_key(kind: Any, expected: str | None = None) -> WrapValidator:
    """A union would report an error once for each of its members. `expected` explains a number to one who gave text."""
    for_all, by_key = TypeAdapter[Any](kind), TypeAdapter[Any](dict[Text, kind])

    def validate(value: Any, _: Any) -> Any:
        if expected and isinstance(value, str):
            raise ValueError(f"expected {expected}")
        return (by_key if isinstance(value, Mapping) else for_all).validate_python(value)

    return WrapValidator(validate)


def _true_or_weights(value: Any, _: Any) -> bool | dict[str, float]:
    if not isinstance(value, bool | Mapping):
        raise ValueError("expected true, or weights such as {maths.number: 1, code.pass: 2}")
    return value if isinstance(value, bool) else _WEIGHTS.validate_python(value)


Overall = Annotated[bool | dict[str, float], WrapValidator(_true_or_weights)]
_margins = _one_or_by_key(_Margin, "a number in the metric's own units, such as 0.03 for 3 points of accuracy")
_recoveries = _one_or_by_key(_Recovery, "a share of the baseline's score, such as 0.99 for 99%")


class DriftBounds(ConfigModel):
    max_kl: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] | None = None
    min_top_token_agreement: _Share | None = None
    min_equal_outputs: _Share | None = None
    benchmarks: Annotated[list[str], Field(min_length=1), one_or_many] | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if not (self.max_kl or self.min_top_token_agreement or self.min_equal_outputs):
            raise ValueError("it bounds nothing. Give `max_kl`, `min_top_token_agreement` or `min_equal_outputs`")
        return self


class Gate(ConfigModel):
    baseline: Text | None = None
    max_drop: Annotated[float | dict[str, float], _margins] | None = None
    min_recovery: Annotated[float | dict[str, float], _recoveries] | None = None
    max_broken: Annotated[int | dict[str, int], _one_or_by_key(_Broken, "a number of samples")] | None = None
    floors: dict[Text, Annotated[float, Field(strict=True)]] = Field(default_factory=dict)
    max_cost: _Margin | None = None
    max_seconds: _Margin | None = None
    drift: DriftBounds | None = None
    rule: Annotated[Rule | dict[str, Rule], _one_or_by_key(Rule)] | None = None
    candidates: Annotated[list[str], Field(min_length=1), one_or_many] | None = None
    ignore: Annotated[list[Text], one_or_many] = Field(default_factory=list)
    max_uneven: float = Field(default=0.05, ge=0, lt=1)
    max_flipped: float = Field(default=0.25, ge=0, lt=1)
    early_stop: Annotated[bool, Field(strict=True)] | None = None
    promote: Annotated[Text, AfterValidator(require_alias)] | None = None

    @property
    def has_budget(self) -> bool:
        return self.max_cost is not None or self.max_seconds is not None

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        given = [key for key in ("max_drop", "min_recovery", "max_broken") if getattr(self, key) not in (None, {})]
        if given and not self.baseline:
            raise ValueError(f"`baseline` and `{given[0]}` go together. Name the candidate to compare with")
        if self.baseline and not given:
            raise ValueError(
                "`baseline` and `max_drop` go together, as in {baseline: base, max_drop: 0.03}. Give that, "
                "`min_recovery` or `max_broken`"
            )
        if not (self.baseline or self.floors or self.has_budget or self.drift):
            raise ValueError("it checks nothing. Give it a `baseline` and `max_drop`, or `floors`")
        if self.ignore and not self.baseline:
            raise ValueError(
                "`ignore` leaves something out of the comparison with a `baseline`. Name one, or remove it"
            )
        return self


class Select(ConfigModel):
    by: Text
    tolerance: _Margin = 0.0
    candidates: Annotated[list[str], Field(min_length=1), one_or_many] | None = None


class Drift(ConfigModel):
    reference: Text
    kl: Literal[True, False, "exact"] | None = None
