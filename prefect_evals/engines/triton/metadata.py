"""What a Triton server says of one of the TensorRT-LLM backend's models."""

from dataclasses import dataclass

from prefect_evals.engines.triton.client import Client, TritonJson
from prefect_evals.errors import EngineError

# Our name for an input is the text models'. These are its others: the inner model's, llmapi's, and those before 0.20.
_ALIASES = {
    "max_tokens": "request_output_len",
    "stream": "streaming",
    "top_k": "runtime_top_k",
    "top_p": "runtime_top_p",
    "length_penalty": "len_penalty",
    "seed": "random_seed",
    "min_tokens": "min_length",
    "stop_words": "stop_words_list",
    "bad_words": "bad_words_list",
    "embedding_bias_weights": "embedding_bias",
    "exclude_input_in_output": "sampling_param_exclude_input_from_output",
}
# The inputs that each setting needs, where that is not one of its own name.
_INPUTS = {
    **{name: [name] for name in ("top_k", "top_p", "min_tokens", "bad_words")},
    **{f"{kind}_penalty": [f"{kind}_penalty"] for kind in ("repetition", "presence", "frequency")},
    "temperature": ["temperature", "top_p", "seed"],
    "beams": ["beam_width"],
    "logit_bias": ["embedding_bias_weights"],
    "ignore_eos": ["end_id"],
    "adapter": ["lora_task_id", "lora_weights", "lora_config"],
}
_TAKE_IDS = "name its model that takes token ids, usually `tensorrt_llm`"
_RUN_IT_HERE = "run the model with `engine: tensorrt-llm`"
_OFF = ("false", "0", "f", "n", "no")


@dataclass(frozen=True)
class TritonModel:
    name: str
    inputs: dict[str, TritonJson]
    outputs: set[str]
    is_decoupled: bool
    is_ensemble: bool
    inner: str
    """The model that generates, which this one is or calls."""
    parameters: dict[str, str]
    """Its own, and those of the models that it calls, in lower case."""

    @property
    def takes_ids(self) -> bool:
        return "input_ids" in self.inputs

    @property
    def is_llmapi(self) -> bool:
        """It takes text and calls no other model, though it is named `tensorrt_llm` too."""
        return "sampling_param_max_tokens" in self.inputs

    @property
    def way_to_ids(self) -> str:
        return _RUN_IT_HERE if self.is_llmapi else _TAKE_IDS

    @property
    def adds_special_tokens(self) -> bool:
        return self.parameters.get("add_special_tokens") not in _OFF

    @property
    def echoes(self) -> bool:
        """Whether it can be made to repeat the prompt in an unstreamed completion."""
        excludes = self.parameters.get("exclude_input_in_output") in ("true", "1")
        return "exclude_input_in_output" in self.inputs or not excludes

    @property
    def has_true_logprobs(self) -> bool:
        """By default it shares them out among the top k, so that a greedy token's is 0."""
        return "return_log_probs" in self.inputs and self.parameters.get("normalize_log_probs") in ("false", "0")

    def spelling(self, name: str) -> str | None:
        spellings = (name, _ALIASES.get(name), f"sampling_param_{name}")
        return next((spelling for spelling in spellings if spelling in self.inputs), None)

    def lacks(self, logits: str | None) -> dict[str, str]:
        """A remedy for each setting."""
        lacking = {
            setting: f"serve a model that has the input {name}"
            for setting, names in _INPUTS.items()
            for name in names
            if not self.spelling(name)
        }
        if not (logits or self.has_true_logprobs):
            lacking["logprobs"] = "set the server's `normalize_log_probs` to false, or the engine's `logits`"
        if "return_context_logits" not in self.inputs:
            lacking["likelihoods"] = "serve a model that has the input return_context_logits"
        if not self.takes_ids:
            lacking |= dict.fromkeys(("stop_token_ids", "keep_special_tokens", "likelihoods"), _TAKE_IDS)
        if self.is_llmapi:
            # It has inputs for these, which the default sampler of 1.2 passes over. Its release cannot be asked.
            return dict.fromkeys((*lacking, "presence_penalty", "frequency_penalty"), _RUN_IT_HERE)
        return lacking


async def read_model(client: Client, name: str, logits: str | None) -> TritonModel:
    if not (metadata := await client.read("metadata", name)):
        raise EngineError(f"the server has no model {name!r}. `model` is its name there, such as tensorrt_llm")
    config = await client.read("config", name)
    inputs = {tensor["name"]: tensor for tensor in metadata.get("inputs", ())}
    parameters = _parameters(config)
    inner = name
    if inputs.keys().isdisjoint({"input_ids", "sampling_param_max_tokens"}):
        steps = [step["model_name"] for step in config.get("ensemble_scheduling", {}).get("step", ())]
        inner = parameters.get("tensorrt_llm_model_name", "")
        inner = inner if inner and "$" not in inner else "tensorrt_llm"
        for step in steps or ("preprocessing", inner):
            called = await client.read("config", step)
            parameters |= _parameters(called)
            if any(tensor["name"] == "input_ids" for tensor in called.get("input", ())):
                inner = step
    model = TritonModel(
        name=name,
        inputs=inputs,
        outputs={tensor["name"] for tensor in metadata.get("outputs", ())},
        is_decoupled=config.get("model_transaction_policy", {}).get("decoupled", False),
        is_ensemble="ensemble_scheduling" in config,
        inner=inner,
        parameters={key: value.lower() for key, value in parameters.items()},
    )
    _require_the_backends_tensors(model, logits)
    return model


def _parameters(config: TritonJson) -> dict[str, str]:
    return {key: value.get("string_value", "") for key, value in config.get("parameters", {}).items()}


def _require_the_backends_tensors(model: TritonModel, logits: str | None) -> None:
    prompt = "input_ids" if model.takes_ids else "text_input"
    outputs = {"output_ids", "sequence_length"} if model.takes_ids else {"text_output"}
    missing = [name for name in (prompt, "max_tokens") if not model.spelling(name)] + sorted(outputs - model.outputs)
    if missing:
        raise EngineError(
            f"the model {model.name!r} has no tensor {missing[0]}, so it is none of the TensorRT-LLM backend's. Name "
            "tensorrt_llm, ensemble or tensorrt_llm_bls, or use `engine: openai` with Triton's OpenAI frontend"
        )
    if logits and not model.takes_ids:
        raise EngineError(f"`logits` are of no use without token ids. Remove it, or {model.way_to_ids}")
    if logits and f"return_{logits}_logits" not in model.inputs:
        raise EngineError(f"the model {model.name!r} has no input return_{logits}_logits. Remove `logits`")
