"""One unstreamed call for each request. vLLM's dialect returns token ids, and the standard one only text."""

import asyncio
import contextlib
import email.utils
import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import openai

from prefect_evals.engines.openai.replies import OpenAiJson, Reply
from prefect_evals.engines.openai.worker_options import BUSY_OR_DOWN, REMOVABLE, OpenAiWorkerOptions
from prefect_evals.engines.worker.async_runner import ConcurrentRunner, Emit
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.loglikelihood import Chain, Sums
from prefect_evals.engines.worker.protocol import Completion, LoadConfig, Request, Update
from prefect_evals.engines.worker.retry import Failed, Retrier, Unavailable, cause_in
from prefect_evals.engines.worker.stop_strings import safe_to_delegate
from prefect_evals.errors import EngineError, RowError
from prefect_evals.media.parts import with_data_urls
from prefect_evals.utils.json_text import storable

_MOST_STOPS = 4
# As vLLM, llama.cpp and OpenAI word it. Every other request would fail alike.
_CANNOT_SEE = re.compile(r"not a multimodal model|image input is not supported|image_url is only supported")
# llama.cpp's own order applies the temperature last.
_SAMPLER_ORDER = ["penalties", "temperature", "min_p", "top_k", "top_p"]


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """`Retry-After` is a number of seconds, or a date."""
    asked = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0


class OpenAiRunner(ConcurrentRunner):
    ended_early = "the server ended the answer for no reason that its tokens show. Check `tokenizer` and `context`"

    def __init__(self, options: OpenAiWorkerOptions, client: Any, load_config: LoadConfig) -> None:
        super().__init__(options["concurrency"])
        self._options = options
        self._client = client
        self._retrier = Retrier(options)
        self._detokenizer = Detokenizer(load_config.tokenizer) if load_config.tokenizer else None
        self._is_chat = options["api"] == "chat"
        self._dialect = options["identity"]["dialect"]
        self._gives_ids = self._dialect == "vllm" and not self._is_chat
        self._limit_name = "max_tokens"

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        stops = self._stops(request)
        if request.media and request.messages:
            messages = await asyncio.to_thread(with_data_urls, json.loads(request.messages), request.media["files"])
            request = replace(request, messages=json.dumps(messages))
        reply = await self._ask(request, stops)
        if self._may_have_stopped_in_reasoning(reply, stops):
            stops = []
            reply = await self._ask(request, stops)
        emit(self._as_ids(request, reply) if self._gives_ids else self._as_text(request, reply, stops))

    async def _ask(self, request: Request, stops: list[str]) -> Reply:
        return await self._retrier.call(lambda: self._call(lambda: self._body(request, stops)))

    def _may_have_stopped_in_reasoning(self, reply: Reply, stops: list[str]) -> bool:
        """Servers match stops before they set the reasoning apart, and show none of it if a stop comes at once."""
        finish_reason, _ = reply.ending(stops, sent_stops=True)
        return bool(self._is_chat and stops and reply.is_blank and finish_reason in ("stop", "unknown"))

    async def score(self, chain: Chain, adapter: str | None, sums: Sums) -> None:
        """The API scores only what it echoes, so each text is a call of its own."""
        for continuation in sorted({target.continuation for target in chain.wanted}):
            wanted = [target for target in chain.wanted if target.continuation == continuation]
            ids = [*chain.ids, wanted[-1].token]
            body = {"model": self._options["model"], "prompt": ids, "echo": True, "logprobs": 1}
            body = {"temperature": 0, **body, **self._options["extra_body"], "max_tokens": 1}
            reply = await self._retrier.call(functools.partial(self._call, body.copy))
            logprobs = reply.choice.get("logprobs") or {}
            values, tops = logprobs.get("token_logprobs") or [], logprobs.get("top_logprobs") or []
            if len(values) - len(ids) not in (0, 1) or len(tops) != len(values) or None in values[1:] + tops[1:]:
                raise EngineError("the server does not echo a prompt's log-probabilities. Score on another engine")
            for target in wanted:
                value = values[target.position + 1]
                sums.add(target, value, is_top=value >= max(tops[target.position + 1].values()))

    async def _call(self, make_body: Callable[[], OpenAiJson]) -> Reply:
        path = "/chat/completions" if self._is_chat else "/completions"
        # A null takes out what a server would refuse, such as a temperature.
        body = {name: value for name, value in make_body().items() if value is not None}
        try:
            # The typed methods would check each token id, at a cost above that of the call.
            reply = await self._client.post(path, body=body, cast_to=object)
        except openai.APIConnectionError as error:
            raise Unavailable(cause_in(error.__cause__ or error, self._options) or "the connection broke") from None
        except openai.APIStatusError as error:
            # OpenAI's newer models want the newer name, which other servers would pass over.
            is_outdated = "max_tokens" in body and (error.param, error.code) == ("max_tokens", "unsupported_parameter")
            if is_outdated and "echo" not in body:
                self._limit_name = "max_completion_tokens"
                return await self._call(make_body)
            raise self._classify(error, body) from None
        except ValueError:
            raise Failed("the reply is not JSON") from None
        match reply:
            case {"choices": [{"finish_reason": "abort" | "error" | "insufficient_system_resource" as reason}, *_]}:
                raise Failed(f"the answer ended with {reason!r}")
            case {"choices": [dict(), *_]}:
                read = Reply(reply)
                if read.text is not None or self._may_have_stopped_in_reasoning(read, body.get("stop", [])):
                    return read
        match reply:
            case {"error": {"code": code} as error} if str(code) in map(str, BUSY_OR_DOWN):  # Under a status of 200.
                raise Unavailable(cause_in(error.get("message", code), self._options))
        raise Failed(f"the reply holds no answer: {cause_in(reply, self._options)}")

    def _classify(self, error: Any, body: OpenAiJson) -> Exception:
        status, cause = error.status_code, cause_in(error, self._options)
        if status == 401:
            return EngineError(f"the server says: {cause}. Check `api_key`")
        if status == 429 and error.code == "insufficient_quota":
            return EngineError(f"the server says: {cause}. Add credit to the account, and run again to resume")
        if _CANNOT_SEE.search(cause):
            return EngineError(
                f"the server says: {cause}. Serve a model that can see or, for a judge, set `images: false`"
            )
        if status in (408, 409, 429) or status >= 500:
            return (Unavailable if status in BUSY_OR_DOWN else Failed)(cause, seconds_to_wait(error.response.headers))
        sent = [field for field in REMOVABLE if field in body]
        named = [field for field in sent if field == error.param]
        named += [field for field in sent if re.search(rf"\b{field}\b", cause)]
        remedy = f". To leave it out, give the engine `extra_body: {{{named[0]}: null}}`" if named else ""
        return RowError(f"the server refused the request: {cause}{remedy}")

    def _stops(self, request: Request) -> list[str]:
        if "stop" in self._options["extra_body"]:
            return []
        # The worker applies all the stops to what comes back, so leaving some out costs only time.
        stops = request.sure_stops if self._gives_ids else safe_to_delegate(request.sure_stops)
        if self._is_chat and self._dialect == "standard":
            # Anthropic refuses a stop of white space.
            stops = [stop for stop in stops if stop.strip()]
        return stops[:_MOST_STOPS]

    def _body(self, request: Request, stops: list[str]) -> OpenAiJson:
        asked = {"messages": json.loads(request.messages)} if request.messages else {"prompt": request.token_ids}
        body = {"model": self._options["model"], **asked, self._limit_name: request.max_tokens}
        body["temperature"] = request.temperature
        # Some hosts refuse a `top_p` of 1, or any beside a temperature.
        if request.top_p != 1 or self._dialect != "standard":
            body["top_p"] = request.top_p
        schema = request.json_schema and {"name": "answer", "schema": json.loads(request.json_schema), "strict": True}
        given = {
            "stop": stops,
            "tools": request.tools and json.loads(request.tools),
            "presence_penalty": request.presence_penalty,
            "frequency_penalty": request.frequency_penalty,
            "logit_bias": dict(request.logit_bias),
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
        }
        body |= {name: value for name, value in given.items() if value}
        if request.seed is not None:
            # Some servers take only 31 bits.
            body["seed"] = request.seed >> 1
        if self._dialect == "vllm":
            body |= self._vllm_fields(request)
        elif self._dialect == "llama.cpp":
            body |= self._llama_cpp_fields(request)
        return body | self._options["extra_body"]

    def _llama_cpp_fields(self, request: Request) -> OpenAiJson:
        """Neutral values too, since it has others by default."""
        body: OpenAiJson = {"top_k": request.top_k or 0, "min_p": request.min_p, "samplers": _SAMPLER_ORDER}
        # Outside a chat it passes over `response_format`.
        if request.json_schema and not self._is_chat:
            body["json_schema"] = json.loads(request.json_schema)
        return body

    def _vllm_fields(self, request: Request) -> OpenAiJson:
        """Neutral values too, or vLLM would take them from the model's generation_config.json."""
        body = {name: getattr(request, name) for name in ("min_p", "repetition_penalty", "min_tokens")}
        body["top_k"] = request.top_k or 0
        if not self._detokenizer:
            return body
        return body | {
            "ignore_eos": True,
            "stop_token_ids": request.end_ids,
            "return_token_ids": True,
            "skip_special_tokens": False,
            "logprobs": 0 if request.logprobs else None,
            "bad_words": sorted({self._detokenizer.decode(ids).lstrip(" ") for ids in request.bad_words}) or None,
        }

    def _as_ids(self, request: Request, reply: Reply) -> Update:
        if reply.choice.get("token_ids") is None:
            raise EngineError("the server returns no token ids, as vLLM does from 0.10.2 on. Set `dialect: standard`")
        logprobs = (reply.choice.get("logprobs") or {}).get("token_logprobs")
        return Update(request.key, reply.choice["token_ids"], logprobs=logprobs, served_model=reply.model)

    def _as_text(self, request: Request, reply: Reply, stops: list[str]) -> Update:
        text = reply.text
        if not isinstance(text, str):
            raise RowError(f"the server's answer is not text: {cause_in(text, self._options)}")
        if reply.finish_reason == "content_filter":
            raise RowError("the server's content filter withheld the answer")
        finish_reason, stop = reply.ending(request.stop, sent_stops=bool(stops))
        completion = Completion(
            request.key,
            # A stop must not match the blank lines that follow the reasoning.
            storable(text.lstrip() if reply.has_reasoned else text),
            finish_reason,
            stop,
            token_ids=None,
            counted_prompt=reply.count("prompt_tokens"),
            counted_output=reply.count("completion_tokens"),
            calls=json.dumps(reply.tool_calls) if request.tools and reply.tool_calls else None,
            only_reasoned=reply.has_reasoned and reply.is_blank,
            reasoning=reply.reasoning,
            reasoning_fields=reply.reasoning_fields if request.tools else None,
            gave_reason=bool(reply.finish_reason),
            prompt_cut=reply.has_cut_prompt(request),
        )
        return Update(request.key, [], whole=completion, served_model=reply.model)
