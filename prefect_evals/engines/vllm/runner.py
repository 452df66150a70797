"""One vLLM engine, in which the base model and all its adapters share each batch."""

import functools
import itertools
import shutil
from collections import deque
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
from prefect_evals.engines.worker.protocol import ENDED_EARLY, MediaInput, Request, Update
from prefect_evals.errors import RowError
from prefect_evals.media.images import decode, read_stored
from prefect_evals.media.processor import read_settings
from prefect_evals.media.references import sha256_in
from prefect_evals.utils.json_text import JsonObject

# As many as vLLM runs at once on the largest GPUs.
_ENOUGH_REQUESTS = 1024
# Each holds its pixels until it ends.
_ENOUGH_WITH_IMAGES = 64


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


def _inside_the_language_model(adapter: Path, model_type: str) -> Path:
    """A copy with the names that its layers have in a model that also sees. vLLM passes over any others."""
    copy = shutil.copytree(adapter, adapter.with_name(f"{adapter.name}-inside"), dirs_exist_ok=True)
    tensors = load_file(adapter / WEIGHTS_FILE)
    keys = [(layer, matrix) for layer in layers_in(str(adapter)) for matrix in "AB"]
    start = "model.text_model" if model_type in ("idefics3", "smolvlm") else "language_model.model"
    renamed = {
        key_of(start + layer.removeprefix("model"), matrix): tensors[key_of(layer, matrix)] for layer, matrix in keys
    }
    save_file(renamed, copy / WEIGHTS_FILE)
    return copy


class VllmRunner:
    mixes_adapters = True
    gives_logprobs = True

    def __init__(self, engine: Any, on_cpu: bool, folder: Path, *, also_sees: bool) -> None:
        self._processor_settings = functools.cache(lambda: read_settings(folder))
        self._also_sees = also_sees
        self._engine = engine
        # In a mixed batch, the CPU build gives a request that has no adapter the one in its last slot.
        self._base_needs_blank = on_cpu
        # Releases that have only the second model runner lack the attribute.
        self._has_limits = getattr(engine.vllm_config, "use_v2_model_runner", True)
        self._adapters: dict[str | None, LoRARequest | None] = {None: None}
        self._adapter: Any = None
        self._running: set[str] = set()
        self._with_images: deque[tuple[Request, Any]] = (
            deque()
        )  # with their adapters, until there is room to decode them
        self._seeing: set[str] = set()
        self._refused: list[Update] = []
        self._calls: dict[str, ScoringCall] = {}
        self._call_ids = itertools.count()

    def use(self, adapter: str | None) -> None:
        if adapter and adapter not in self._adapters:
            folder = Path(adapter)
            if self._also_sees:
                folder = _inside_the_language_model(folder, self._engine.model_config.hf_config.model_type)
            if self._base_needs_blank and not self._adapters[None]:
                self._adapters[None] = LoRARequest("blank", 1, str(_blank_beside(folder)))
            # vLLM keys its prefix cache by the name, which is therefore the adapter's digest.
            self._adapters[adapter] = LoRARequest(Path(adapter).name, len(self._adapters) + 1, str(folder))
        self._adapter = self._adapters[adapter]

    def wants_requests(self) -> bool:
        return len(self._running) < _ENOUGH_REQUESTS and not self._with_images

    def add(self, requests: list[Request]) -> None:
        for request in requests:
            if request.media:
                self._with_images.append((request, self._adapter))
            else:
                self._start(request, self._adapter)

    def step(self) -> list[Update]:
        while self._with_images and len(self._seeing) < _ENOUGH_WITH_IMAGES:
            self._start(*self._with_images.popleft())
        updates, self._refused = self._refused, []
        if not self._running:
            return updates
        for result in self._engine.step():
            call = self._calls.get(result.request_id)
            is_seeing = (call.key if call else result.request_id) in self._seeing
            prompt_tokens = len(result.prompt_token_ids) if is_seeing else None
            if call:
                if result.finished:
                    self._calls.pop(result.request_id).read(result)
                    if not call.sums.missing:
                        updates.append(
                            call.sums.update()._replace(
                                prompt_tokens=prompt_tokens and call.prompt_tokens(prompt_tokens)
                            )
                        )
                continue
            (output,) = result.outputs
            token_ids = list(output.token_ids)
            logprobs = [table[token].logprob for token, table in zip(token_ids, output.logprobs or (), strict=False)]
            error = ENDED_EARLY if result.finished else None
            updates.append(Update(result.request_id, token_ids, error, logprobs, prompt_tokens=prompt_tokens))
        return updates

    def end(self, key: str) -> None:
        self._running.discard(key)
        self._seeing.discard(key)
        self._engine.abort_request([key])

    def _start(self, request: Request, adapter: Any) -> None:
        try:
            images = self._images(request.media) if request.media else {}
            if self._has_limits:
                require_room(request)
            for call in calls_for(request):
                name = f"scoring {next(self._call_ids)}"
                prompt = {"prompt_token_ids": call.chain.ids, **images}
                self._engine.add_request(name, prompt, call.parameters, lora_request=adapter)
                self._calls[name] = call
            if not request.continuations:
                prompt = {"prompt_token_ids": request.token_ids, **images}
                self._engine.add_request(request.key, prompt, _parameters(request), lora_request=adapter)
            self._running.add(request.key)
            if images:
                self._seeing.add(request.key)
        except RowError as error:
            self._refused.append(Update(request.key, [], str(error)))
        except Exception as error:  # Its releases differ in what they raise.
            self._refused.append(Update(request.key, [], f"vLLM refused the request: {error}"))

    def _images(self, media: MediaInput) -> JsonObject:
        """vLLM expands the placeholders itself, and keys its caches by these digests."""
        if media["processor"] != self._processor_settings():
            raise RowError(
                "vLLM has these weights loaded with another folder's processor. Run each folder in its own spec"
            )
        images = [decode(read_stored(file)) for file in media["files"]]
        return {
            "multi_modal_data": {"image": images},
            "multi_modal_uuids": {"image": list(map(sha256_in, media["files"]))},
        }
