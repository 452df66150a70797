"""What a candidate's tokens cost."""

from pydantic import Field

from prefect_evals.utils.config_model import ConfigModel

_TOKENS_PRICED = 1_000_000


class Price(ConfigModel):
    """For a million tokens, in any one currency."""

    input: float = Field(ge=0, strict=True)
    output: float = Field(ge=0, strict=True)

    def of(self, prompt_tokens: float, output_tokens: float) -> float:
        return (prompt_tokens * self.input + output_tokens * self.output) / _TOKENS_PRICED
