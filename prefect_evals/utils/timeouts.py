"""How long a run and its lanes wait for each other and for the store. `docs/lanes.md` is their reference."""

import os
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError, model_validator

from prefect_evals.errors import InputError

_VARIABLE = "PREFECT_EVALS_TIMEOUTS"


class Timeouts(BaseModel):
    """In seconds. A job carries its flow's, so that both sides count alike."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    heartbeat: PositiveFloat = 5
    silence: PositiveFloat = 60
    """After this long without a heartbeat, a flow or a lane is taken to be dead."""
    save: PositiveFloat = 10
    takeover: PositiveFloat = 30
    """The least wait before a lane also does a shard that another lane holds."""
    farewell: PositiveFloat = 15
    """For lanes to save and report once their job has ended."""
    outage: PositiveFloat = 120
    """For a store or a Prefect server that is down. Each process reads its own."""

    @model_validator(mode="after")
    def _hears_a_heartbeat(self) -> Self:
        if self.silence < 3 * self.heartbeat:
            raise ValueError("`silence` must last at least three times `heartbeat`, or live lanes would count as dead")
        return self


def current_timeouts() -> Timeouts:
    try:
        return Timeouts.model_validate_json(os.environ.get(_VARIABLE) or "{}")
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise InputError(
            f'{_VARIABLE}: {problem}. Write seconds in JSON, as in {{"silence": 300}}. '
            f"Its keys are {', '.join(Timeouts.model_fields)}."
        ) from None
