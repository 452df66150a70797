"""The scorers by name."""

from typing import Annotated, Any

from pydantic import SerializeAsAny, TypeAdapter

from prefect_evals.scoring.base import BenchmarkKind, Scorer
from prefect_evals.scoring.custom import users_scorer
from prefect_evals.scoring.json_match import Json
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import MacroF1
from prefect_evals.scoring.loglikelihood import Acc, AccNorm, Perplexity, Probability
from prefect_evals.scoring.match import Choice, Contains, Exact, Number, Regex
from prefect_evals.scoring.math import Math
from prefect_evals.scoring.overlap import Bleu, Chrf, Rouge, TokenF1
from prefect_evals.scoring.repeats import Majority, PassAtK
from prefect_evals.tools.calls.scorers import ToolArguments, ToolFormat, ToolName, ToolSteps
from prefect_evals.utils.config_model import chosen_by_name

_OF_DOCUMENTS = ("word_perplexity", "byte_perplexity", "bits_per_byte")
_NAMED: list[type[Scorer]] = [
    *(Exact, Contains, Regex, Number, Choice, Math, TokenF1, MacroF1, Rouge, Bleu, Chrf, Json),
    *(PassAtK, Majority, Judge, Acc, AccNorm, Probability, ToolName, ToolArguments, ToolFormat, ToolSteps),
]
SCORERS = {kind.model_fields["name"].default: kind for kind in _NAMED}
SCORERS |= dict.fromkeys(("perplexity", *_OF_DOCUMENTS), Perplexity)

AnyScorer = Annotated[SerializeAsAny[Scorer], chosen_by_name("scorer", SCORERS, users_scorer)]


def read_scorer(value: Any) -> Scorer:
    return TypeAdapter[Scorer](AnyScorer).validate_python(value)


def scorers_of_tools(*, has_expected: bool) -> list[Scorer]:
    return [ToolName(), ToolArguments(), ToolFormat()] if has_expected else [ToolFormat()]


DEFAULT_SCORERS: dict[BenchmarkKind, list[Scorer]] = {
    "generation": [],
    "choices": [Acc(), AccNorm()],
    "continuation": [Acc(), Perplexity(name="perplexity")],
    "document": [read_scorer(name) for name in _OF_DOCUMENTS],
}
