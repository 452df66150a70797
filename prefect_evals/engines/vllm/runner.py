"""One vLLM engine, in which the base model and all its adapters share each batch."""

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from prefect_evals.engines.vllm.limits import require_room
from prefect_evals.engines.vllm.loglikelihood import ScoringCall, calls_for
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update

# As many as vLLM runs at once on the largest GPUs.
_ENOUGH_REQUESTS = 1024


def _parameters(request: Request) -> Any:
    return SamplingParams(
        max_tokens=request.max_tokens,
        min_tokens=request.min_tokens,
        ignore_eos=True,
        stop_token_ids=request.end_ids,
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k or 0,
        min_p=request.min_p,
        seed=request.seed,
        repetition_penalty=request.repetition_penalty,
        presence_penalty=request.presence_penalty,
        frequency_penalty=request.frequency_penalty,
        # The public `bad_words` takes text, which vLLM would tokenize in its own way.
        _bad_words_token_ids=request.bad_words or None,
        logit_bias=dict(request.logit_bias) or None,
        structured_outputs=StructuredOutputsParams(json=request.json_schema) if request.json_schema else None,
        logprobs=0 if request.logprobs else None,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
    )


def _blank_beside(adapter: Path) -> Path:
    """An adapter of zeros, which leaves the base model as it is."""
    blank = shutil.copytree(adapter, adapter.with_name("blank"), dirs_exist_ok=True)
    zeros = {key: np.zeros_like(tensor) for key, tensor in load_file(adapter / WEIGHTS_FILE).items()}
    save_file(zeros, blank / WEIGHTS_FILE)
    return blank


def _inside_the_language_model(adapter: Path) -> Path:
    """A copy with the names that its layers have in a model that also sees. vLLM passes over any others."""
    copy = shutil.copytree(adapter, adapter.with_name(f"{adapter.name}-inside"), dirs_exist_ok=True)
    tensors = load_file(adapter / WEIGHTS_FILE)
    keys = [(layer, matrix) for layer in layers_in(str(adapter)) for matrix in "AB"]
    renamed = {key_of(f"language_model.{layer}", matrix): tensors[key_of(layer, matrix)] for layer, matrix in keys}
    save_file(renamed, copy / WEIGHTS_FILE)
    return copy


class VllmRunner:
    mixes_adapters = True
    gives_logprobs = True

    def __init__(self, engine: Any, on_cpu: bool, *, also_sees: bool) -> None:
        self._also_sees = also_sees
        self._engine = engine
        # In a mixed batch, the CPU build gives a request that has no adapter the one in its last slot.
        self._base_needs_blank = on_cpu
        # Releases that have only the second model runner lack the attribute.
        self._has_limits = getattr(engine.vllm_config, "use_v2_model_runner", True)
        self._adapters: dict[str | None, LoRARequest | None] = {None: None}
        self._adapter: Any = None
        self._running: set[str] = set()
        self._refused: list[Update] = []
        self._calls: dict[str, ScoringCall] = {}
        self._call_ids = itertools.count()

    def use(self, adapter: str | None) -> None:
        if adapter and adapter not in self._adapters:
            folder = _inside_the_language_model(Path(adapter)) if self._also_sees else Path(adapter)
            if self._base_needs_blank and not self._adapters[None]:
                self._adapters[None] = LoRARequest("blank", 1, str(_blank_beside(folder)))
            # vLLM keys its prefix cache by the name, which is therefore the adapter's digest.
            self._adapters[adapter] = LoRARequest(Path(adapter).name, len(self._adapters) + 1, str(folder))
        self._adapter = self._adapters[adapter]

    def wants_requests(self) -> bool:
        return len(self._running) < _ENOUGH_REQUESTS

    def add(self, requests: list[Request]) -> None:
        for request in requests:
            try:
                if self._has_limits:
                    require_room(request)
                for call in calls_for(request):
                    name = f"scoring {next(self._call_ids)}"
                    self._start(name, call.chain.ids, call.parameters)
                    self._calls[name] = call
                if not request.continuations:
                    self._start(request.key, request.token_ids, _parameters(request))
                self._running.add(request.key)
            except Exception as error:  # Its releases differ in what they raise.
                self._refused.append(Update(request.key, [], f"vLLM refused the request: {error}"))

    def step(self) -> list[Update]:
        updates, self._refused = self._refused, []
        if not self._running:
            return updates
        for result in self._engine.step():
            if call := self._calls.get(result.request_id):
                if result.finished:
                    self._calls.pop(result.request_id).read(result)
                    if not call.sums.missing:
                        updates.append(call.sums.update())
                continue
            (output,) = result.outputs
            token_ids = list(output.token_ids)
            logprobs = [table[token].logprob for token, table in zip(token_ids, output.logprobs or (), strict=False)]
            updates.append(Update(result.request_id, token_ids, ENDED_EARLY if result.finished else None, logprobs))
        return updates

    def end(self, key: str) -> None:
        self._running.discard(key)
        self._engine.abort_request([key])

    def _start(self, name: str, token_ids: list[int], parameters: Any) -> None:
        self._engine.add_request(name, {"prompt_token_ids": token_ids}, parameters, lora_request=self._adapter)
