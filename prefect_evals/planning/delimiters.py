"""Find the delimiters of a model's reasoning in its chat template and its tokenizer."""

import logging
import re

from prefect_evals.errors import InputError
from prefect_evals.models.tokenizer import Tokenizer
from prefect_evals.scoring.reasoning import KNOWN_DELIMITERS, THINK, Delimiters
from prefect_evals.spec import Candidate

logger = logging.getLogger(__name__)

_TOKEN = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
# Such as <seed:think> and <|START_THINKING|>, but not the tags that close those or switch them off.
_OPENING_TAG = re.compile(r"[<\[◁](?![|_]*(?:end|no))[\w|:]*(?:think|thought|reasoning)[\w|:]*[>\]▷]", re.IGNORECASE)
_NAME_THEM = "Name its delimiters in the candidate's `reasoning: {start, end}`"


def with_delimiters(candidate: Candidate, tokenizer: Tokenizer | None) -> Candidate:
    """The candidate, with its model's own delimiters unless the spec names some."""
    reasoning = candidate.reasoning
    if not reasoning or reasoning.names_delimiters:
        return candidate
    found = (tokenizer and _known_delimiters(candidate, tokenizer)) or THINK
    named = reasoning.model_copy(update={"start": found.start, "end": found.end})
    return candidate.model_copy(update={"reasoning": named})


def warn_of_other_delimiters(name: str, candidate: Candidate, tokenizer: Tokenizer | None) -> None:
    if not (candidate.reasoning and tokenizer):
        return
    start, template = candidate.reasoning.start, _template(candidate, tokenizer)
    found = _known_delimiters(candidate, tokenizer)
    tags = [found.start] if found else _OPENING_TAG.findall(template)
    if tags and start not in template and start.strip() not in tags:
        problem = f"its chat template marks reasoning with {tags[0]}, not {start}, so that may be scored as the answer"
        logger.warning("Candidate %r: %s. %s.", name, problem, _NAME_THEM)


def refuse_open_reasoning(prompt: str) -> None:
    """For a prompt in which the known delimiters have been closed."""
    ending = prompt.rstrip()[-100:]
    for tag in _OPENING_TAG.findall(ending):
        if ending.endswith(tag):
            raise InputError(
                f"the chat template ends in {tag}, so texts would be scored as the start of a thought. {_NAME_THEM}, "
                "or set `chat: false`."
            )


def _template(candidate: Candidate, tokenizer: Tokenizer) -> str:
    return candidate.chat_template or tokenizer.chat_template or ""


def _known_delimiters(candidate: Candidate, tokenizer: Tokenizer) -> Delimiters | None:
    """The template decides where there is one, since models that never reason share vocabularies with those that do."""
    evidence = _template(candidate, tokenizer) or "".join(tokenizer.special_texts().values())
    for delimiters in KNOWN_DELIMITERS:
        if _TOKEN.findall(delimiters.start)[0] in evidence or delimiters.end in evidence:
            return delimiters
    return None
