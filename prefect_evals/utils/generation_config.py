"""The generation settings, which a benchmark, a candidate and a judge may each give."""

from typing import Annotated

from pydantic import Field

from prefect_evals.utils.config_model import ConfigModel, Count, JsonSchema, Text, one_or_many
from prefect_evals.utils.json_text import JsonObject

TokenId = Annotated[int, Field(ge=0)]

# The others have no effect at zero, or when they are empty.
_IDLE_AT_ONE = ("top_p", "repetition_penalty", "repeats", "beams")


class Generation(ConfigModel):
    """Settings as written. `None` leaves one to the benchmark, or to its default."""

    max_tokens: Count | None = None
    min_tokens: int | None = Field(default=None, ge=0, strict=True)
    stop: Annotated[list[Text], one_or_many] | None = None
    stop_token_ids: list[TokenId] | None = None
    ignore_eos: bool | None = None
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: Count | None = None
    min_p: float | None = Field(default=None, ge=0, lt=1)
    repeats: Count | None = None
    beams: Count | None = None
    repetition_penalty: float | None = Field(default=None, gt=0)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    bad_words: Annotated[list[Text], one_or_many] | None = None
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = None
    json_schema: JsonSchema | None = None
    logprobs: bool | None = None
    keep_special_tokens: bool | None = None

    def overridden_by(self, other: "Generation") -> "Generation":
        return self.model_copy(update=other.model_dump(exclude_none=True))

    def active(self) -> JsonObject:
        """The settings that have an effect."""
        given = self.model_dump()
        return {name: value for name, value in given.items() if value and not (name in _IDLE_AT_ONE and value == 1)}
