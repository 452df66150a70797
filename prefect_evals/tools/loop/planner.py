"""Turn the samples of a benchmark with tools into conversations, and settle how each candidate holds them."""

import json
import logging
from collections.abc import Mapping

from prefect_evals.dataset.prompts.chat_template import ChatTemplate
from prefect_evals.dataset.prompts.messages import with_description
from prefect_evals.dataset.prompts.renderer import require_whole_characters
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.errors import InputError, RowError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Planned, PromptSetup, RowPlanner
from prefect_evals.planning.run_records import PlannedRow
from prefect_evals.planning.sampling_params import REFUSED_WITH_A_SCHEMA, reasoning_token_ids
from prefect_evals.scoring.base import Expected
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.tools.calls.expected import wanted_in, without_nulls
from prefect_evals.tools.calls.parsers import CALL_TAGS
from prefect_evals.tools.calls.schema import Tool, listed_in, repeated_name, tools_in
from prefect_evals.tools.calls.transcript import FINAL
from prefect_evals.tools.loop.agent import Opening, ToolLoop
from prefect_evals.tools.loop.config import ConversationConfig
from prefect_evals.tools.loop.definitions import ToolDefinitions
from prefect_evals.tools.loop.format_detection import SAMPLE_TOOLS, dialect_of
from prefect_evals.tools.loop.protocols import served_name
from prefect_evals.utils.json_text import digest, dumps

logger = logging.getLogger(__name__)

# With no template, no token ends a turn.
_PLAIN_STOPS = ["\n\nUser:", "<tool_response>"]


class ToolPlanner(RowPlanner):
    def __init__(self, definitions: ToolDefinitions, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        super().__init__(benchmark, candidate, seed)
        self._definitions = definitions
        self._latest: tuple[Sample, list[Tool]] | None = None
        if candidate.column:
            raise InputError("a `column` calls no tools. Leave it out of the benchmark's `candidates`")
        if clashing := {"json_schema", "logprobs"} & self._settings.active().keys():
            raise InputError(f"`{min(clashing)}` cannot be combined with `tools`. Remove it")

    def bind(self, resolved: ResolvedModel) -> PromptSetup:
        without_tools = super().bind(resolved)
        tokenizer = resolved.model.tokenizer
        candidate = self._candidate
        template = without_tools.chat_template if tokenizer else None
        dialect, template = self._native(resolved, template) or ("json", template)
        settings = dict(self._fields)
        kept = [] if dialect == "json" else _special_tag_ids(resolved)
        if dialect == "json" and tokenizer and not template:
            settings["stop"] = sorted({*(self._settings.stop or ()), *_PLAIN_STOPS})
        elif kept:
            settings["kept_ids"] = sorted({*reasoning_token_ids(candidate.reasoning, resolved), *kept})
        config = ConversationConfig(
            # Its URL may hold a secret, and a lane has its text.
            tools=self._definitions.tools.model_copy(update={"system_file": None}),
            listed=self._definitions.listed,
            code=self._definitions.code,
            dialect=dialect,
            system=self._definitions.system if dialect == "json" else None,
            is_constrained=dialect == "json" and self._constrains(resolved, template),
            template=template,
            fold_system=candidate.fold_system or (dialect == "json" and not self._renderer.takes_a_system_prompt),
            **candidate.model_dump(include={"template_args", "date", "reasoning"}),
            max_tokens=self._settings.max_tokens,
            context=resolved.model.context,
            settings=settings,
        )
        self.loop = ToolLoop(config, resolved)
        template = template or without_tools.chat_template
        return PromptSetup(self._settings, template, config.for_the_manifest())

    @property
    def prompting(self) -> str:
        return digest(super().prompting, self.loop.config.key)

    def _native(self, resolved: ResolvedModel, template: str | None) -> tuple[str, str | None] | None:
        """The dialect and its template, unless the protocol is `json`."""
        tools = self._definitions.tools
        tokenizer = resolved.model.tokenizer
        if tools.protocol == "json" or tools.system_file or tools.constrain:
            return None
        if not tokenizer:
            return "server", None
        problem = "no chat template is applied that shows tools and writes calls as Hermes, Qwen, Llama 3 or Mistral do"
        if template:
            template = self._candidate.chat_template or tokenizer.tool_template or template
            dialect = dialect_of(ChatTemplate(template, tokenizer.special_tokens, self._candidate, SAMPLE_TOOLS))
            if dialect and resolved.engine.capabilities.gives_text and _special_tag_ids(resolved):
                problem = "the server takes out the special tokens that mark a call"
            elif dialect:
                return dialect, template
        if tools.protocol == "native":
            raise InputError(f"`protocol: native` cannot work: {problem}. Use `protocol: json`")
        return None

    def _constrains(self, resolved: ResolvedModel, template: str | None) -> bool:
        asked = self._definitions.tools.constrain
        reasoning = self._candidate.reasoning
        capabilities = resolved.engine.capabilities
        rivals = {"beams", *REFUSED_WITH_A_SCHEMA} & self._settings.active().keys()
        obstacle = f"beside `{min(rivals)}`" if rivals else None
        if not capabilities.honours("json_schema"):
            obstacle = f"on the engine {resolved.engine.options.name}"
        if asked and obstacle:
            raise InputError(f"`constrain` is not supported {obstacle}. Remove it")
        # A schema leaves no room for reasoning, and OpenAI's own API refuses an object whose keys are open.
        reasons = reasoning and reasoning.start in (template or "")
        is_safe = capabilities.takes_open_schemas and not (obstacle or reasons)
        return is_safe if asked is None else asked

    def _own_tools(self, sample: Sample) -> list[Tool]:
        """Read once for a sample, since checking a schema is slow."""
        if not (self._latest and self._latest[0] is sample):
            column = self._definitions.tools.column
            tools = tools_in(sample.record.fields, column) if column else []
            self._latest = sample, tools
        return self._latest[1]

    def _expected(self, sample: Sample) -> Expected:
        expected = super()._expected(sample)
        fields = sample.record.fields
        offered = [*self._definitions.listed, *self._own_tools(sample)]
        if name := repeated_name(offered):
            raise RowError(f"two tools are named {name!r}. Rename one")
        column = self._definitions.tools.expected
        if not column:
            return expected
        calls = dumps(wanted_in(fields, column, offered))
        # In one spelling, since another target marks a sample as changed.
        shown = json.dumps(without_nulls(listed_in(fields, column)), sort_keys=True, ensure_ascii=False, default=float)
        return expected._replace(calls=calls, targets=expected.targets or [shown])

    def _opening(self, sample: Sample, repeat: int = 0) -> Opening:
        fields = sample.record.fields
        system, turns = self._conversation.of(fields)
        messages = with_description(system, self._conversation.description(fields)) + turns
        own = self._own_tools(sample)
        offered = [*self._definitions.listed, *own]
        dialect = self.loop.config.dialect
        if dialect == "json" and any(tool.name == FINAL for tool in offered):
            raise RowError(f"under `protocol: json`, {FINAL!r} is the tool that ends the loop. Rename yours")
        if dialect == "server":
            served = [tool._replace(name=served_name(tool.name)) for tool in offered]
            if name := repeated_name(served):
                raise RowError(f"the server would know two tools as {name!r}. Rename one")
        # As a lane will read it.
        text = json.dumps([messages, own], default=float, ensure_ascii=False)
        require_whole_characters(text)
        messages, tools = json.loads(text)
        draw = (self._seed, sample.id, repeat) if "temperature" in self._fields else ()
        return Opening(messages, [Tool(*values) for values in tools], draw)

    def _prompt(self, sample: Sample) -> str:
        return self.loop.first_prompt(self._opening(sample))

    def _to_generate(self, row: PlannedRow, sample: Sample, resolved: ResolvedModel) -> Planned:
        requests = [self.loop.request(self._opening(sample, n), row.prompt or "") for n in range(self._repeats)]
        row = row._replace(prompt_tokens=len(requests[0].token_ids) or None)
        return [(row._replace(key=request.key), request) for request in requests]


def warn_of_unlike_protocols(setups: Mapping[tuple[str, str], PromptSetup]) -> None:
    """`setups` are by benchmark and candidate."""
    protocols: dict[str, dict[str, str]] = {}
    for (benchmark, candidate), setup in setups.items():
        if setup.tools:
            protocol = f"{setup.tools['protocol']}{', constrained' if setup.tools['constrained'] else ''}"
            protocols.setdefault(benchmark, {})[candidate] = protocol
    for benchmark, by_candidate in protocols.items():
        if len(set(by_candidate.values())) > 1:
            listed = "; ".join(f"{candidate}: {protocol}" for candidate, protocol in by_candidate.items())
            advice = "To compare like with like, set `protocol` and `constrain`."
            warning = f"the candidates use tools in different ways ({listed})"
            logger.warning("Benchmark %r: %s. %s", benchmark, warning, advice)


def _special_tag_ids(resolved: ResolvedModel) -> list[int]:
    tokenizer = resolved.model.tokenizer
    return [token for token, text in tokenizer.special_texts().items() if text in CALL_TAGS] if tokenizer else []
