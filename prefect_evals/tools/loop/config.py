"""All that a lane must know to hold one benchmark's conversations with one candidate."""

import datetime
import functools

from pydantic import BaseModel

from prefect_evals.planning.rows import RecordedTools
from prefect_evals.planning.sampling_params import RequestFields
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.utils.json_text import JsonObject, digest


class ConversationConfig(BaseModel):
    """The names and the order of these fields are in every conversation's key, so even a new one would change it."""

    tools: Tools | None
    """`None` where the user's turns are scripted."""
    listed: list[Tool]
    code: str | None
    """A digest of the Python functions' modules."""
    dialect: str
    """`turns`, `json`, `server`, or one of the native readers."""
    system: str | None
    """For `json`, with places for the tools and the schema."""
    is_constrained: bool
    template: str | None
    template_args: JsonObject
    date: datetime.date
    fold_system: bool
    reasoning: Reasoning | None
    max_tokens: int | None
    context: int | None
    settings: RequestFields

    @functools.cached_property
    def key(self) -> str:
        # As text, since the order of a schema's keys shapes the prompt.
        limits = {"version", "max_steps", "max_errors", "timeout", "max_result"}
        if self.tools and self.tools.sandbox:
            limits.add("sandbox")
        shaping = self.tools and self.tools.model_dump(include=limits)
        return digest(self.model_dump_json(exclude={"tools"}), shaping)

    def for_the_manifest(self) -> RecordedTools:
        offered = [tool.declared()["function"] for tool in self.listed]
        recorded = RecordedTools(
            protocol="json", constrained=self.is_constrained, system=self.system, code=self.code, functions=offered
        )
        return recorded if self.dialect == "json" else {**recorded, "protocol": "native", "dialect": self.dialect}
