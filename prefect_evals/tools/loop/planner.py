"""Turn the samples of a benchmark with tools into conversations, and settle how each candidate holds them."""

import contextlib
import json
from typing import Any

from prefect_evals.dataset.prompts.chat_template import ChatTemplate
from prefect_evals.dataset.prompts.messages import turn, with_description
from prefect_evals.dataset.prompts.renderer import require_whole_characters
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.errors import InputError, RowError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Planned, RowPlanner
from prefect_evals.planning.run_db import PlannedRow
from prefect_evals.planning.sampling_params import AGAINST_A_SCHEMA
from prefect_evals.scoring.base import Expected
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.tools.calls.expected import wanted_in, without_nulls
from prefect_evals.tools.calls.parsers import MARKS
from prefect_evals.tools.calls.schema import Tool, listed_in, repeated_name, tools_in
from prefect_evals.tools.calls.transcript import FINAL
from prefect_evals.tools.loop.agent import Opening, ToolLoop
from prefect_evals.tools.loop.config import ToolConfig
from prefect_evals.tools.loop.definitions import ToolDefinitions
from prefect_evals.tools.loop.format_detection import SAMPLE_TOOLS, dialect_of
from prefect_evals.tools.loop.protocols import served_name
from prefect_evals.utils.json_text import dumps

# With no template, no token ends a turn.
_PLAIN_STOPS = ["\n\nUser:", "<tool_response>"]


class ToolPlanner(RowPlanner):
    def __init__(self, kit: ToolDefinitions, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        super().__init__(benchmark, candidate, seed)
        self._kit = kit
        self._latest: tuple[Sample, list[Tool]] | None = None
        if candidate.column:
            raise InputError("a `column` calls no tools. Leave it out of the benchmark's `candidates`")
        for setting in sorted({"json_schema", "logprobs"} & self._settings.keys()):
            raise InputError(f"`{setting}` cannot be combined with `tools`. Remove it")

    def bind(self, generator: ResolvedModel) -> dict[str, Any]:
        resolved = super().bind(generator)
        tokenizer, candidate = generator.model.tokenizer, self._candidate
        template = resolved["chat_template"] if tokenizer else None
        dialect, template = self._native(generator, template) or ("json", template)
        settings = dict(self._fields)
        if dialect == "json" and tokenizer and not template:
            settings["stop"] = sorted({*settings.get("stop", ()), *_PLAIN_STOPS})
        elif dialect != "json" and (kept := _special_marks(generator)):
            settings["kept_ids"] = sorted({*settings.get("kept_ids", ()), *kept})
        setup = ToolConfig(
            # Its URL may hold a secret, and a lane has its text.
            tools=self._kit.tools.model_copy(update={"system_file": None}),
            listed=self._kit.listed,
            code=self._kit.code,
            dialect=dialect,
            system=self._kit.system if dialect == "json" else None,
            is_constrained=dialect == "json" and self._constrains(generator, template),
            template=template,
            fold_system=candidate.fold_system or (dialect == "json" and not self._takes_a_system_prompt()),
            **candidate.model_dump(include={"template_args", "date", "reasoning"}),
            max_tokens=self._settings["max_tokens"],
            context=generator.model.context,
            settings=settings,
        )
        self.loop = ToolLoop(setup, generator)
        return resolved | {"chat_template": template or resolved["chat_template"], "tools": setup.for_the_manifest()}

    def _native(self, generator: ResolvedModel, template: str | None) -> tuple[str, str | None] | None:
        """The dialect and its template, unless the protocol is `json`."""
        tools, tokenizer = self._kit.tools, generator.model.tokenizer
        if tools.protocol == "json" or tools.system_file or tools.constrain:
            return None
        if not tokenizer:
            return "server", None
        problem = "no chat template is applied that shows tools and writes calls as Hermes, Qwen, Llama 3 or Mistral do"
        if template:
            template = self._candidate.chat_template or tokenizer.tool_template or template
            dialect = dialect_of(ChatTemplate(template, tokenizer.special_tokens, self._candidate, SAMPLE_TOOLS))
            if dialect and generator.engine.facts.get("gives_text") and _special_marks(generator):
                problem = "the server takes out the special tokens that mark a call"
            elif dialect:
                return dialect, template
        if tools.protocol == "native":
            raise InputError(f"`protocol: native` cannot work: {problem}. Use `protocol: json`")
        return None

    def _constrains(self, generator: ResolvedModel, template: str | None) -> bool:
        asked, reasoning = self._kit.tools.constrain, self._candidate.reasoning
        obstacle = next((f"beside `{each}`" for each in sorted({"beams", *AGAINST_A_SCHEMA} & {*self._settings})), None)
        try:
            generator.engine.refuse_what_it_lacks({"json_schema": {}})
        except InputError:
            obstacle = f"on the engine {generator.engine.options.name}"
        if asked and obstacle:
            raise InputError(f"`constrain` cannot be honoured {obstacle}. Remove it")
        # A schema leaves no room for reasoning, and OpenAI's own API refuses an object whose keys are open.
        reasons = reasoning and reasoning.start in (template or "")
        is_safe = not (obstacle or reasons or generator.engine.identity.get("dialect") == "standard")
        return is_safe if asked is None else asked

    def _takes_a_system_prompt(self) -> bool:
        with contextlib.suppress(InputError):
            if self._renderer.apply_chat:
                self._renderer.apply_chat([turn("system", ""), turn("user", "")])
            return True
        return False

    def _own_tools(self, sample: Sample) -> list[Tool]:
        """Read once for a sample, since checking a schema is slow."""
        if not (self._latest and self._latest[0] is sample):
            column = self._kit.tools.column
            self._latest = sample, tools_in(sample.record.fields, column) if column else []
        return self._latest[1]

    def _expected(self, sample: Sample) -> Expected:
        expected, fields = super()._expected(sample), sample.record.fields
        offered = [*self._kit.listed, *self._own_tools(sample)]
        if name := repeated_name(offered):
            raise RowError(f"two tools are named {name!r}. Rename one")
        if not (column := self._kit.tools.expected):
            return expected
        calls = dumps(wanted_in(fields, column, offered))
        # In one spelling, since another target marks a sample as changed.
        shown = json.dumps(without_nulls(listed_in(fields, column)), sort_keys=True, ensure_ascii=False, default=float)
        return expected._replace(calls=calls, targets=expected.targets or [shown])

    def _opening(self, sample: Sample, repeat: int = 0) -> Opening:
        system, turns = self._conversation.of(fields := sample.record.fields)
        messages, own = (
            with_description(system, self._conversation.description(fields)) + turns,
            self._own_tools(sample),
        )
        offered, dialect = [*self._kit.listed, *own], self.loop.setup.dialect
        if dialect == "json" and any(tool.name == FINAL for tool in offered):
            raise RowError(f"under `protocol: json`, {FINAL!r} is the tool that ends the loop. Rename yours")
        if dialect == "server" and (
            name := repeated_name(each._replace(name=served_name(each.name)) for each in offered)
        ):
            raise RowError(f"the server would know two tools as {name!r}. Rename one")
        # As a lane will read it.
        require_whole_characters(text := json.dumps([messages, own], default=float, ensure_ascii=False))
        messages, tools = json.loads(text)
        draw = (self._seed, sample.id, repeat) if "temperature" in self._fields else ()
        return Opening(messages, [Tool(*each) for each in tools], draw)

    def _prompt(self, sample: Sample) -> str:
        return self.loop.first_prompt(self._opening(sample))

    def _to_generate(self, row: PlannedRow, sample: Sample, generator: ResolvedModel) -> Planned:
        openings = [self._opening(sample, each) for each in range(self._settings.get("repeats", 1))]
        requests = [self.loop.request(each, row.prompt or "") for each in openings]
        return [(row._replace(key=each.key, prompt_tokens=len(each.token_ids) or None), each) for each in requests]


def _special_marks(generator: ResolvedModel) -> list[int]:
    tokenizer = generator.model.tokenizer
    return [token for token, text in tokenizer.special_texts().items() if text in MARKS] if tokenizer else []
