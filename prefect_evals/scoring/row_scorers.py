"""By name, our scorers that need only one row. Those of `repeats.py` wrap one of these."""

from prefect_evals.scoring.base import Scorer
from prefect_evals.scoring.code import Code
from prefect_evals.scoring.json_match import Json
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import MacroF1
from prefect_evals.scoring.loglikelihood import Acc, AccNorm, Perplexity, Probability
from prefect_evals.scoring.match import Choice, Contains, Exact, Number, Regex
from prefect_evals.scoring.math import Math
from prefect_evals.scoring.overlap import Bleu, Chrf, Rouge, TokenF1
from prefect_evals.scoring.relaxed import Relaxed
from prefect_evals.scoring.similarity import Similarity
from prefect_evals.scoring.value import Value
from prefect_evals.tools.calls.scorers import ToolArguments, ToolFormat, ToolName, ToolSteps

OF_DOCUMENTS = ("word_perplexity", "byte_perplexity", "bits_per_byte")
_NAMED: list[type[Scorer]] = [
    *(Exact, Contains, Regex, Number, Choice, Math, TokenF1, MacroF1, Rouge, Bleu, Chrf, Json, Code, Value, Similarity),
    *(Relaxed, Judge, Acc, AccNorm, Probability, ToolName, ToolArguments, ToolFormat, ToolSteps),
]
ROW_SCORERS = {kind.model_fields["name"].default: kind for kind in _NAMED}
ROW_SCORERS |= dict.fromkeys(("perplexity", *OF_DOCUMENTS), Perplexity)
