"""The flags with which `generate` and `chat` describe a model and its settings, and the spec that they stand for."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import RawConfig

if TYPE_CHECKING:
    from prefect_evals.spec import Spec

Repeatable = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)]
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}
_FLAGS_OF_KEYS = {"data": "input", "path": "adapter", "scale": "adapter_scale"}
_FLAGS_OF_KEYS |= {"functions": "tools", "protocol": "tool_protocol", "version": "tools_version"}
_ADVICE_AS_FLAGS = {
    "`protocol: json`": "--tool-protocol json",
    "`protocol: native`": "--tool-protocol native",
    "beside the spec": "in the working directory",
    "Set `merge: true`": "Add --merge",
    "`scale`": "--adapter-scale",
    "`encoding`": "--encoding",
    "`sheet`": "--sheet",
    "`engine.python`": "--engine-option python=PATH",
}


@Parameter(name="*", group="Model")
@dataclass(kw_only=True)
class ModelFlags:
    """The model.

    Args:
        model: A folder, Hub id or URL; or a server's name for its model.
        revision: A branch, tag or commit of a Hub model; or a label that you choose for a server's weights.
        adapter: A LoRA adapter, as PATH or NAME=PATH: a PEFT folder, a .safetensors file, a URL, or a Hub ID@REVISION.
        adapter_scale: The adapter's lora_alpha / r, in place of its adapter_config.json's.
        merge: Merge the adapter into the weights first.
        tokenizer: Another folder, Hub id or URL for the tokenizer.
        context: The most tokens in a prompt and its output. Default: the model's.
        engine: `openvino`, `transformers`, `vllm`, `tensorrt-llm`, `triton` or `openai`. Default: the best installed.
        engine_option: KEY=VALUE for the engine that --engine names; repeatable. A nested one is such as args.KEY=VALUE.
        system: The system prompt, unless a record has its own.
        fold_system: Put the system prompt in the first user turn.
        chat: Use the model's chat template. Default: if it has one.
        truncate: `left` cuts the start of a prompt that does not fit.
        tools: A function that the model may call, as MODULE:FUNCTION, or a tool's schema as JSON; repeatable.
        tool_protocol: `native` or `json`. Default: native if the chat template has tools.
        tools_version: A label that you choose for what the tools read. Changing it invalidates cached results.
        max_steps: The most steps in a conversation with tools. Default: 50.
    """

    model: str | None = None
    revision: str | None = None
    adapter: Repeatable = None
    adapter_scale: float | None = None
    merge: bool | None = None
    tokenizer: str | None = None
    context: int | None = None
    engine: str | None = None
    engine_option: Repeatable = None
    system: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    fold_system: bool | None = None
    chat: Annotated[bool | None, Parameter(negative="--no-chat")] = None
    truncate: str | None = None
    tools: Repeatable = None
    tool_protocol: str | None = None
    tools_version: str | None = None
    max_steps: int | None = None

    def candidate(self) -> RawConfig:
        """The keys that were given, but for the adapter's."""
        from prefect_evals.utils.templates import literal

        keys = {key: getattr(self, key) for key in ("model", "revision", "tokenizer", "context", "fold_system")}
        return _given(keys | {"engine": self._engine(), "system": self.system and literal(self.system)})

    def benchmark(self, tools: RawConfig | None = None) -> RawConfig:
        """`tools` are a spec's, which the flags override."""
        functions = self.tools and [_json_or_text(text) for text in self.tools]
        keys = {"protocol": self.tool_protocol, "version": self.tools_version, "max_steps": self.max_steps}
        given = _given({"functions": functions} | keys)
        if given and not (tools or functions):
            raise InputError(
                "--tool-protocol, --tools-version and --max-steps belong to tools. Name each with --tools."
            )
        return _given({"chat": self.chat, "truncate": self.truncate, "tools": (tools or {}) | given or None})

    def adapters(self) -> dict[str, RawConfig]:
        """By name, a candidate's keys for each adapter. One that has no name goes by its path."""
        from prefect_evals.utils.paths import redact

        if not self.adapter and (self.merge or self.adapter_scale is not None):
            raise InputError("--merge and --adapter-scale belong to an adapter. Name it with --adapter.")
        found = {}
        for text in self.adapter or ():
            named = re.fullmatch(r"([^/=]+)=(.*)", text)
            name, path = named.groups() if named else (redact(text), text)
            if name in found:
                raise InputError(f"Two adapters are named {name!r}. Rename one.")
            if "*" in path:
                raise InputError(f"--adapter {redact(path)} is a glob, which only a spec takes. Name each adapter.")
            found[name] = _given({"adapter": {"path": path, "scale": self.adapter_scale}, "merge": self.merge})
        return found

    def _engine(self) -> RawConfig | None:
        options: RawConfig = {}
        for key, value in key_value_pairs("--engine-option", self.engine_option).items():
            if "." in key:
                group, name = key.split(".", 1)
                if not isinstance(options.setdefault(group, {}), dict):
                    raise InputError(f"--engine-option {group} is given both whole and as {key}. Remove the first.")
                options[group][name] = value if group == "headers" else _json_or_text(value)
            else:
                options[key] = value
        if options and not self.engine:
            raise InputError("--engine-option belongs to one engine. Name it with --engine.")
        return options | {"name": self.engine} if self.engine else None


@Parameter(name="*", group="Generation")
@dataclass(kw_only=True)
class SettingFlags:
    r"""The generation settings.

    Args:
        max_tokens: The most tokens in an output. Default: 512, or what the context leaves.
        min_tokens: Allow no end token before this many.
        stop: End the output before this text; repeatable. `\n`, `\r`, `\t` and `\\` are understood.
        stop_token_ids: End the output before this token; repeatable.
        ignore_eos: Go on past the model's end tokens.
        temperature: Sample at this temperature. Default: greedy.
        top_p: Sample from the likeliest tokens that add up to this probability.
        top_k: Sample from this many likeliest tokens.
        min_p: Sample from the tokens that have this share of the likeliest one's probability.
        seed: The seed for sampling. Default: 0.
        beams: Search with this many beams.
        repetition_penalty: Above 1, discourage tokens that are in the prompt or the output.
        presence_penalty: Take this from the logit of a token that is in the output.
        frequency_penalty: Take this from a token's logit for each time that it is in the output.
        bad_words: Never generate this word; repeatable.
        logit_bias: ID=BIAS adds to a token's logit; repeatable.
        json_schema: A JSON schema, as text, that the output must follow.
        keep_special_tokens: Keep special tokens, but for the end token, in the output.
    """

    # `Generation` validates these. They are repeated here so that `--help` need not import pydantic.
    max_tokens: int | None = None
    min_tokens: int | None = None
    stop: Repeatable = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    beams: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    bad_words: Repeatable = None
    logit_bias: Repeatable = None
    json_schema: str | None = None
    keep_special_tokens: bool | None = None

    def generation(self) -> RawConfig:
        stops = [re.sub(r"\\([nrt\\])", lambda escape: _ESCAPES[escape[1]], text) for text in self.stop or ()]
        read = {
            "stop": stops or None,
            "logit_bias": key_value_pairs("--logit-bias", self.logit_bias) or None,
            "json_schema": None if self.json_schema is None else _schema(self.json_schema),
        }
        return _given(vars(self) | read | {"seed": None})


def spec_from_flags(content: RawConfig) -> "Spec":
    from prefect_evals.spec import validate

    return validate(_given(content), place=_flag)


@contextlib.contextmanager
def without_spec_places() -> Iterator[None]:
    """The user named no benchmark, candidate or key."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"^(benchmark 'input'[,:] )?(candidate '.*?': )?", "", str(error))
        for key, flag in _ADVICE_AS_FLAGS.items():
            message = message.replace(key, flag)
        raise InputError(message) from None


def _given(keys: RawConfig) -> RawConfig:
    return {key: value for key, value in keys.items() if value is not None}


def key_value_pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{flag} {text} has no value. Write it as KEY=VALUE.")
    return dict(text.split("=", 1) for text in texts or ())


def _schema(text: str) -> RawConfig:
    schema = _json_or_text(text)
    if not isinstance(schema, dict):
        raise InputError('--json-schema takes a JSON object as text. For a file, write "$(cat schema.json)".')
    return schema


def _json_or_text(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def _flag(keys: Sequence[str | int]) -> str:
    """The flag behind a key of the spec."""
    names = [key for key in keys if isinstance(key, str)][2:] or ["model"]
    if names[0] == "engine" and len(names) > 1:
        return f"--engine-option {names[1]}"
    name = names[1] if names[0] in ("generation", "adapter", "tools") and len(names) > 1 else names[0]
    return "--" + _FLAGS_OF_KEYS.get(name, name).replace("_", "-")
