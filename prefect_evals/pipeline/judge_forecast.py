"""What `check` says of a judge: what it will be sent, and how much of that is yet to be paid for."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, NotRequired, TypedDict

from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.planning.cases import AnsweredRow, judge_row_id, samples_of
from prefect_evals.planning.judge import JudgeRequests
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import PlannedRow
from prefect_evals.results.text.costs import money
from prefect_evals.spec import Spec

_STAND_IN = "(the answer)"
_CHARACTERS_A_TOKEN = 4


class JudgeForecast(TypedDict):
    """One judge on one benchmark. The tokens and the cost are those of the calls to generate."""

    benchmark: str
    metric: str
    judge: str
    prompt: str | None
    """Its first call."""
    generate: int
    reuse: int
    prompt_tokens: int
    """An answer that does not exist yet is counted at its `max_tokens`."""
    is_estimate: bool
    """The input is no upper bound: the judge's server tokenizes it, or a function has yet to answer."""
    output_tokens: int
    """If each reply is as long as it may be."""
    cost: NotRequired[float]
    """If the judge has a `price`."""


class _Call(NamedTuple):
    row: PlannedRow
    is_stored: bool
    unwritten_tokens: int
    """The most that the answers in it may add, where they do not exist yet."""


def forecast_judge(plan: Plan, run_db: RunDB, judge: JudgeRequests) -> JudgeForecast:
    """Call it once the judge's requests for the existing answers have been looked up."""
    scorer, settings = judge.template.judge, judge.setup.settings
    forecast = JudgeForecast(
        benchmark=judge.template.benchmark,
        metric=scorer.metric_name,
        judge=scorer.candidate,
        prompt=None,
        generate=0,
        reuse=0,
        prompt_tokens=0,
        is_estimate=False,
        output_tokens=0,
    )
    counted = set()
    evaluated = plan.spec.candidates_of(plan.spec.benchmarks[judge.template.benchmark])
    has_a_function = any(plan.spec.candidates[name].function for name in evaluated)
    for row, is_stored, unwritten_tokens in _calls(plan, run_db, judge):
        forecast["prompt"] = forecast["prompt"] or row.prompt
        if is_stored or (not unwritten_tokens and row.key in counted):
            forecast["reuse"] += 1
            continue
        counted.add(row.key)
        forecast["generate"] += 1
        forecast["is_estimate"] |= row.prompt_tokens is None or (has_a_function and unwritten_tokens > 0)
        text = row.prompt or scorer.prompt or scorer.rubric or ""
        written_tokens = row.prompt_tokens or math.ceil(len(text) / _CHARACTERS_A_TOKEN)
        forecast["prompt_tokens"] += written_tokens + unwritten_tokens
    forecast["output_tokens"] = forecast["generate"] * ((settings.max_tokens or DEFAULT_MAX_TOKENS) if settings else 0)
    if price := plan.spec.candidates[scorer.candidate].price:
        forecast["cost"] = price.of(forecast["prompt_tokens"], forecast["output_tokens"])
    return forecast


def _calls(plan: Plan, run_db: RunDB, judge: JudgeRequests) -> Iterator[_Call]:
    benchmark, scorer = judge.template.benchmark, judge.template.judge
    for answered, rival in _rows_and_rivals(plan.spec, run_db, judge):
        unwritten = [side for side in (answered, rival) if side and side.row.output is None]
        if answered.row.error or (rival and rival.row.error):
            continue
        if answered.row.output is None:
            answered = answered._replace(case=dataclasses.replace(answered.case, answer=_STAND_IN))
        if not answered.case.answer.strip():
            continue
        rival_answer = rival and (_STAND_IN if rival.row.output is None else rival.case.answer)
        unwritten_tokens = sum(_max_tokens(plan, benchmark, side.row.candidate) for side in unwritten)
        for order, (row, _) in enumerate(judge.template.plan(answered, rival_answer)):
            reply = run_db.reply(judge_row_id(answered.id, scorer, order))
            # It may read extras that a function has yet to return.
            if not row.error or unwritten:
                yield _Call(row, bool(reply and reply.finish_reason), unwritten_tokens)


def _rows_and_rivals(
    spec: Spec, run_db: RunDB, judge: JudgeRequests
) -> Iterator[tuple[AnsweredRow, AnsweredRow | None]]:
    benchmark, against = judge.template.benchmark, judge.template.judge.against
    for candidate in spec.candidates_of(spec.benchmarks[benchmark]):
        samples = samples_of(spec, run_db, benchmark, candidate)
        if not against:
            yield from ((answered, None) for repeats in samples for answered in repeats)
        elif candidate != against:
            for repeats, rivals in zip(samples, samples_of(spec, run_db, benchmark, against), strict=True):
                yield from zip(repeats, itertools.cycle(rivals))


def _max_tokens(plan: Plan, benchmark: str, candidate: str) -> int:
    setup = plan.setups.get((benchmark, candidate))
    return (setup.settings.max_tokens or DEFAULT_MAX_TOKENS) if setup and setup.settings else 1


def evaluated_judges(spec: Spec) -> Iterator[str]:
    """A warning for each benchmark that evaluates a judge only because it lists no candidates."""
    others = [name for name in spec.candidates if name not in spec.judges]
    for name, benchmark in spec.benchmarks.items():
        for judge in sorted(spec.judges) if others and benchmark.candidates is None else ():
            yield (
                f"The judge {judge!r} is also evaluated on {name!r}. To have it only judge, give that benchmark "
                f"`candidates: [{', '.join(others)}]`."
            )


def judge_as_text(forecast: JudgeForecast) -> str:
    who = f"{forecast['benchmark']}, {forecast['metric']}: the judge {forecast['judge']!r}"
    text = f"{who} would get {forecast['generate']} calls, and {forecast['reuse']} would be reused."
    if forecast["generate"]:
        text += f" That is {'about' if forecast['is_estimate'] else 'up to'} {forecast['prompt_tokens']:,} input tokens"
        text += f" and up to {forecast['output_tokens']:,} output tokens"
        text += f", at a cost of {money(forecast['cost'])}." if "cost" in forecast else "."
    return text
