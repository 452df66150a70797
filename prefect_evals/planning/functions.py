"""The rows of a candidate that is a function. Its request holds the arguments that it takes, and nothing else."""

from dataclasses import replace
from typing import cast

from prefect_evals.dataset.prompts.renderer import PromptRenderer, require_whole_characters
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import InputError, RowError
from prefect_evals.media.references import FIELD as MEDIA
from prefect_evals.media.references import media_of
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Planned, PromptSetup, RowPlanner
from prefect_evals.planning.run_records import PlannedRow
from prefect_evals.planning.sight import require_sight
from prefect_evals.spec import Benchmark, Candidate, Generation
from prefect_evals.utils.json_text import Fields, digest, dumps, loads


class FunctionPlanner(RowPlanner):
    """Of the benchmark's settings for models, only `repeats` applies."""

    def __init__(self, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        needs_a_model = benchmark.lm_eval_task or benchmark.tools or benchmark.turns or benchmark.prefill
        if needs_a_model or benchmark.kind != "generation":
            raise InputError(
                "a `function` gives only text, so it suits no log-likelihoods, `tools`, `turns`, `prefill` or lm-eval "
                "task. Leave it out of the benchmark's `candidates`"
            )
        plain = {"generation": Generation()}
        asking = benchmark.model_copy(update=plain | {"chat": None, "truncate": None})
        super().__init__(asking, candidate.model_copy(update=plain), seed)
        self._repeats = benchmark.generation.overridden_by(candidate.generation).repeats or 1
        self._takes: list[str] = []

    def bind(self, resolved: ResolvedModel) -> PromptSetup:
        self._resolved = resolved
        # A forecast for a pool that was never asked does not know.
        self._takes = cast(list[str], resolved.engine.description.identity.get("takes", ["record"]))
        is_known = "takes" in resolved.engine.description.identity
        if is_known and self._candidate.system and "messages" not in self._takes:
            raise InputError("the function takes no `messages`, so it would never see its `system`. Remove that")
        if is_known and self._candidate.prompt and not {"prompt", "messages"} & set(self._takes):
            raise InputError(
                f"the function takes only `{self._takes[0] if self._takes else 'images'}`, so it would never see its "
                "`prompt`. Remove that"
            )
        if self._benchmark.has_images:
            require_sight(resolved, Generation())
        self._renderer = PromptRenderer(self._benchmark, self._candidate, resolved.model)
        return PromptSetup(Generation(repeats=self._repeats), None)

    def _try(self, sample: Sample) -> None:
        self._check_targets(self._expected(sample))
        self._prompt(sample)

    def _prompt(self, sample: Sample) -> str:
        """The fullest form that the function sees."""
        if "messages" in self._takes:
            return self._renderer.render(sample)
        if self._benchmark.has_images:
            media_of(sample.record.fields)
        if "prompt" not in self._takes:
            return ""
        _, turns = self._conversation.of(sample.record.fields)
        if len(turns) > 1:
            raise RowError("the record has several turns, and `prompt` is only the last. Have it take `messages`")
        return turns[0]["content"]

    def _media(self, sample: Sample) -> list[str]:
        """Only `messages` holds the shots."""
        return super()._media(sample if "messages" in self._takes else replace(sample, shots=[]))

    def _past_reasoning(self, prompt: str) -> str:
        return prompt

    def _to_generate(self, row: PlannedRow, sample: Sample, resolved: ResolvedModel) -> Planned:
        require_whole_characters(row.prompt or "")
        record = {name: value for name, value in sample.record.fields.items() if name != MEDIA}
        arguments: Fields = {"prompt": row.prompt, "record": record}
        if "messages" in self._takes:
            messages = loads(str(row.prompt))
            last = messages[-1]["content"]
            prompt = last if isinstance(last, str) else "".join(part.get("text", "") for part in last)
            arguments |= {"messages": messages, "prompt": prompt}
        text = dumps({name: arguments[name] for name in self._takes})
        keys = [digest(resolved.fingerprint, text, repeat) for repeat in range(self._repeats)]
        row = row._replace(prompt=row.prompt or None)
        return [self._planned(row, Request(key, [], max_tokens=1, messages=text)) for key in keys]
