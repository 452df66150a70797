"""Turn the samples of a benchmark with `turns` into conversations."""

from prefect_evals.dataset.prompts.messages import with_description
from prefect_evals.dataset.prompts.renderer import require_whole_characters
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.errors import InputError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Planned, PromptSetup, RowPlanner
from prefect_evals.planning.run_records import PlannedRow
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.tools.loop.config import ConversationConfig
from prefect_evals.tools.loop.turns import Script, ScriptedTurns


class TurnsPlanner(RowPlanner):
    def __init__(self, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        super().__init__(benchmark, candidate, seed)
        if candidate.column:
            raise InputError("a `column` cannot answer `turns`. Leave it out of the benchmark's `candidates`")
        if candidate.prompt is not None:
            raise InputError("the candidate's `prompt` cannot be combined with `turns`. Remove it, or use `system`")
        if self._settings.logprobs:
            raise InputError("`logprobs` cannot be combined with `turns`. Remove it")

    def bind(self, resolved: ResolvedModel) -> PromptSetup:
        setup = super().bind(resolved)
        if not setup.chat_template:
            raise InputError("`turns` needs a chat template, and the model has none. Give it a `chat_template`")
        config = ConversationConfig(
            tools=None,
            listed=[],
            code=None,
            dialect="turns",
            system=None,
            is_constrained=False,
            template=setup.chat_template if resolved.model.tokenizer else None,
            **self._candidate.model_dump(include={"template_args", "date", "fold_system", "reasoning"}),
            max_tokens=self._settings.max_tokens,
            context=resolved.model.context,
            settings=self._fields,
        )
        self.loop = ScriptedTurns(config, resolved)
        return setup

    def _script(self, sample: Sample, repeat: int = 0) -> Script:
        fields = sample.record.fields
        system, turns = self._conversation.of(fields)
        asked = [message["content"] for message in turns]
        system = with_description(system, self._conversation.description(fields))
        require_whole_characters("".join(message["content"] for message in system + turns))
        return Script(system, asked, (self._seed, sample.id, repeat) if "temperature" in self._fields else ())

    def _prompt(self, sample: Sample) -> str:
        return self.loop.first_prompt(self._script(sample))

    def _to_generate(self, row: PlannedRow, sample: Sample, resolved: ResolvedModel) -> Planned:
        scripts = [self._script(sample, repeat) for repeat in range(self._repeats)]
        requests = [self.loop.request(script, row.prompt or "") for script in scripts]
        row = row._replace(prompt_tokens=len(requests[0].token_ids) or None)
        return [(row._replace(key=request.key), request) for request in requests]
