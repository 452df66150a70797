"""One TensorRT-LLM engine, in which the base model and all its adapters share each batch."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorrt_llm.llmapi import LoRARequest, RequestError, SamplingParams

from prefect_evals.engines.tensorrt_llm.sampling import NO_END, dense_bias, end_id, sampling
from prefect_evals.engines.worker.async_runner import ConcurrentRunner, Emit
from prefect_evals.engines.worker.loglikelihood import Chain, Sums
from prefect_evals.engines.worker.protocol import LoadConfig, Request, Update
from prefect_evals.errors import RowError

_ABORT_SECONDS = 10


def _parameters(request: Request, load_config: LoadConfig) -> Any:
    end = end_id(request, load_config)
    # Not `ignore_eos`, which would drop the stop tokens too.
    other_ends = [token for token in request.end_ids if token != end]
    settings = sampling(request) | {"end_id": end, "stop_token_ids": other_ends}
    if request.presence_penalty or request.frequency_penalty:
        settings["prompt_ignore_length"] = len(request.token_ids)
    if request.beams > 1:
        settings |= {"use_beam_search": True, "best_of": request.beams}
    parameters = SamplingParams(
        **settings,
        max_tokens=request.max_tokens,
        min_p=request.min_p if request.temperature and request.min_p else None,
        embedding_bias=dense_bias(request, load_config) if request.logit_bias else None,
        logprobs=1 if request.logprobs else None,
        include_stop_str_in_output=True,
        detokenize=False,
        # The public form takes text, and needs a tokenizer. Any text makes it read the ids below.
        bad="-" if request.bad_words else None,
    )
    parameters._bad_word_ids = request.bad_words or None
    return parameters


@contextlib.contextmanager
def _refusals_as_row_errors() -> Iterator[None]:
    try:
        yield
    except (RequestError, ValueError) as error:
        raise RowError(f"TensorRT-LLM refused the request: {' '.join(str(error).split())[:400]}") from None


class TensorRtRunner(ConcurrentRunner):
    def __init__(
        self, llm: Any, load_config: LoadConfig, batch_size: int, gives_logprobs: bool, streams_logprobs: bool
    ) -> None:
        # A batch in waiting, so that the GPU need not wait for us.
        super().__init__(2 * batch_size)
        self.gives_logprobs = gives_logprobs
        self._streams_logprobs = streams_logprobs
        self._llm = llm
        self._load_config = load_config
        self._loras: dict[str | None, LoRARequest | None] = {None: None}

    def use(self, adapter: str | None) -> None:
        if adapter and adapter not in self._loras:
            # The number is all that its caches know an adapter by.
            self._loras[adapter] = LoRARequest(Path(adapter).name, len(self._loras), adapter)
        super().use(adapter)

    def close(self) -> None:
        self.wait_for_cancellations(_ABORT_SECONDS)
        self._llm.shutdown()

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        parameters = _parameters(request, self._load_config)
        streams = request.beams == 1 and (self._streams_logprobs or not request.logprobs)
        with _refusals_as_row_errors():
            handle = self._llm.generate_async(
                request.token_ids, parameters, lora_request=self._loras[adapter], streaming=streams
            )
            await self._follow(request, handle, emit)
        output = handle.outputs[0]
        if parameters.end_id != NO_END and output.finish_reason == "stop" and output.stop_reason is None:
            emit(Update(request.key, [parameters.end_id]))

    async def score(self, chain: Chain, adapter: str | None, sums: Sums) -> None:
        parameters = SamplingParams(max_tokens=1, end_id=NO_END, return_context_logits=True, detokenize=False)
        with _refusals_as_row_errors():
            result = await self._llm.generate_async(chain.ids, parameters, lora_request=self._loras[adapter]).aresult()
        sums.add_context_logits(chain, result.context_logits.float().cpu().numpy(), self._load_config.vocab_size)

    async def _follow(self, request: Request, handle: Any, emit: Emit) -> None:
        seen = 0
        try:
            async for result in handle:
                output = result.outputs[0]
                token_ids = list(output.token_ids[seen:])
                logprobs = zip(token_ids, (output.logprobs or [])[seen:], strict=False)
                emit(Update(request.key, token_ids, None, [table[token].logprob for token, table in logprobs]))
                seen += len(token_ids)
        except asyncio.CancelledError:
            if not handle.finished:
                # That only asks, and the slot is taken until it has ended.
                handle.abort()
                with contextlib.suppress(RequestError):
                    async for _ in handle:
                        pass
            raise
