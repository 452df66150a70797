"""The fields of a record that a spec names."""

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.images import ImageFields
from prefect_evals.dataset.prompts.messages import PROMPT_FIELDS
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.spec import Benchmark, Spec
from prefect_evals.utils.templates import Template


def fields_named(spec: Spec, benchmark: Benchmark) -> Named:
    candidates = [spec.candidates[name] for name in spec.candidates_of(benchmark)]
    templates = [text for candidate in candidates for text in (candidate.prompt, candidate.system)]
    columns = [benchmark.id, benchmark.group_by, benchmark.cluster, *(candidate.column for candidate in candidates)]
    columns.append(benchmark.turns)
    joined = {name for name, candidate in spec.candidates.items() if candidate.data}
    for judge in benchmark.judges:
        columns += judge.field_names
        columns += [field for name, field in (judge.labels or {}).items() if name not in joined]
    if tools := benchmark.tools:
        columns += [tools.column, None if tools.expected_in else tools.expected]
    needs_own_prompt = any(candidate.model and candidate.prompt is None for candidate in candidates)
    return _named(benchmark, templates, columns, needs_own_prompt=needs_own_prompt)


def fields_of_shots(benchmark: Benchmark) -> Named:
    shots = benchmark.shots
    assert shots
    return _named(benchmark, [shots.answer], [benchmark.id if shots.ids else None], needs_own_prompt=True)


def _named(
    benchmark: Benchmark, templates: list[str | None], columns: list[str | None], *, needs_own_prompt: bool
) -> Named:
    texts = filter(None, [benchmark.prompt, benchmark.system, benchmark.description, benchmark.prefill, *templates])
    names = {name for text in texts for name in Template("", text).field_names} | Expectations(benchmark).field_names
    names |= ImageFields(benchmark).field_names
    names |= set(filter(None, [*columns, benchmark.shots.same if benchmark.shots else None]))
    has_own_prompt = (
        needs_own_prompt and benchmark.prompt is None and not benchmark.turns and benchmark.kind != "document"
    )
    return Named(frozenset(names), frozenset(PROMPT_FIELDS if has_own_prompt else ()))
