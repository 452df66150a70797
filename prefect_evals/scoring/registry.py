"""The scorers by name."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter

from prefect_evals.scoring.base import BenchmarkKind, Scorer
from prefect_evals.scoring.custom import given_function, users_scorer
from prefect_evals.scoring.loglikelihood import Acc, AccNorm, Perplexity
from prefect_evals.scoring.repeats import REPEAT_SCORERS
from prefect_evals.scoring.row_scorers import OF_DOCUMENTS, ROW_SCORERS
from prefect_evals.tools.calls.scorers import ToolArguments, ToolFormat, ToolName
from prefect_evals.utils.config_model import chosen_by_name

SCORERS = ROW_SCORERS | REPEAT_SCORERS

AnyScorer = Annotated[
    SerializeAsAny[Scorer], chosen_by_name("scorer", SCORERS, users_scorer), BeforeValidator(given_function)
]


def read_scorer(value: Any) -> Scorer:
    return TypeAdapter[Scorer](AnyScorer).validate_python(value)


def scorers_of_tools(*, has_expected: bool) -> list[Scorer]:
    return [ToolName(), ToolArguments(), ToolFormat()] if has_expected else [ToolFormat()]


DEFAULT_SCORERS: dict[BenchmarkKind, list[Scorer]] = {
    "generation": [],
    "choices": [Acc(), AccNorm()],
    "continuation": [Acc(), Perplexity(name="perplexity")],
    "document": [read_scorer(name) for name in OF_DOCUMENTS],
}
