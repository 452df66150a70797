"""One unstreamed call for each request. vLLM's dialect returns token ids, and the standard one only text."""

import contextlib
import email.utils
import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import openai

from prefect_evals.engines.openai.worker_options import REMOVABLE, OpenAiWorkerOptions
from prefect_evals.engines.worker.async_runner import ConcurrentRunner, Emit
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.loglikelihood import Chain, Sums
from prefect_evals.engines.worker.protocol import Completion, LoadConfig, Request, Update
from prefect_evals.engines.worker.retry import Failed, Retrier, Unavailable, cause_in
from prefect_evals.engines.worker.stop_strings import safe_to_delegate
from prefect_evals.errors import EngineError, RowError
from prefect_evals.utils.json_text import storable

OpenAiJson = dict[str, Any]

_MOST_STOPS = 4
_BUSY_OR_DOWN = (429, 502, 503, 504)
_REASONING = ("reasoning", "reasoning_content")


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """`Retry-After` is a number of seconds, or a date."""
    asked = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0


def _message_in(choice: OpenAiJson) -> OpenAiJson:
    """Some hosts give the content as a list of parts, of which one may be the reasoning."""
    message: OpenAiJson = choice["message"] if isinstance(choice.get("message"), dict) else {}
    parts = message.get("content")
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        return message
    texts = [part["text"] for part in parts if part.get("type") == "text" and isinstance(part.get("text"), str)]
    thoughts = [part for part in parts if part.get("type") in ("thinking", "reasoning")]
    if len(texts) + len(thoughts) < len(parts):
        return message
    return message | {"content": "".join(texts)} | ({"reasoning": thoughts} if thoughts else {})


def _text_in(choice: OpenAiJson) -> Any:
    message = _message_in(choice)
    found = [text for text in (choice.get("text"), message.get("content"), message.get("refusal")) if text is not None]
    # A model may spend its whole completion on reasoning that the server sets apart, or on a call to a tool.
    has_other_parts = any(map(message.get, (*_REASONING, "tool_calls")))
    is_spent = has_other_parts or choice.get("finish_reason") in ("length", "content_filter")
    return next(filter(None, found), "" if found or is_spent else None)


def _count(usage: Any, name: str) -> int | None:
    return usage[name] if isinstance(usage, dict) and type(usage.get(name)) is int else None


class OpenAiRunner(ConcurrentRunner):
    ended_early = "the server ended the answer for no reason that its tokens show. Check `tokenizer` and `context`"

    def __init__(self, options: OpenAiWorkerOptions, client: Any, load_config: LoadConfig) -> None:
        super().__init__(options["concurrency"])
        self._options = options
        self._client = client
        self._retrier = Retrier(options)
        self._detokenizer = Detokenizer(load_config.tokenizer) if load_config.tokenizer else None
        self._is_chat = options["api"] == "chat"
        self._is_vllm = options["identity"]["dialect"] == "vllm"
        self._gives_ids = self._is_vllm and not self._is_chat
        self._limit_name = "max_tokens"

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        reply = await self._retrier.call(lambda: self._call(lambda: self._body(request)))
        emit(self._as_ids(request, reply["choices"][0]) if self._gives_ids else self._as_text(request, reply))

    async def score(self, chain: Chain, adapter: str | None, sums: Sums) -> None:
        """The API scores only what it echoes, so each text is a call of its own."""
        for continuation in sorted({target.continuation for target in chain.wanted}):
            wanted = [target for target in chain.wanted if target.continuation == continuation]
            ids = [*chain.ids, wanted[-1].token]
            body = {"model": self._options["model"], "prompt": ids, "max_tokens": 1, "echo": True, "logprobs": 1}
            body = {"temperature": 0, **body, **self._options["extra_body"]}
            reply = await self._retrier.call(functools.partial(self._call, body.copy))
            logprobs = reply["choices"][0].get("logprobs") or {}
            values, tops = logprobs.get("token_logprobs") or [], logprobs.get("top_logprobs") or []
            if len(values) - len(ids) not in (0, 1) or len(tops) != len(values) or None in values[1:] + tops[1:]:
                raise EngineError("the server does not echo a prompt's log-probabilities. Score on another engine")
            for target in wanted:
                value = values[target.position + 1]
                sums.add(target, value, is_top=value >= max(tops[target.position + 1].values()))

    async def _call(self, make_body: Callable[[], OpenAiJson]) -> OpenAiJson:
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
            case {"choices": [{"finish_reason": "abort" | "error" as reason}, *_]}:
                raise Failed(f"the answer ended with {reason!r}")
            case {"choices": [dict(choice), *_]} if _text_in(choice) is not None:
                return dict(reply)
            case {"error": {"code": code} as error} if str(code) in map(str, _BUSY_OR_DOWN):  # Under a status of 200.
                raise Unavailable(cause_in(error.get("message", code), self._options))
        raise Failed(f"the reply holds no answer: {cause_in(reply, self._options)}")

    def _classify(self, error: Any, body: OpenAiJson) -> Exception:
        status, cause = error.status_code, cause_in(error, self._options)
        if status == 401:
            return EngineError(f"the server says: {cause}. Check `api_key`")
        if status == 429 and error.code == "insufficient_quota":
            return EngineError(f"the server says: {cause}. Add credit to the account, and run again to resume")
        if status in (408, 409, 429) or status >= 500:
            return (Unavailable if status in _BUSY_OR_DOWN else Failed)(cause, seconds_to_wait(error.response.headers))
        named = [field for field in REMOVABLE if field in body and re.search(rf"\b{field}\b", cause)]
        remedy = f". To leave it out, give the engine `extra_body: {{{named[0]}: null}}`" if named else ""
        return RowError(f"the server refused the request: {cause}{remedy}")

    def _stops(self, request: Request) -> list[str]:
        if "stop" in self._options["extra_body"]:
            return []
        # The worker applies all the stops to what comes back, so leaving some out costs only time.
        stops = request.sure_stops if self._gives_ids else safe_to_delegate(request.sure_stops)
        return stops[:_MOST_STOPS]

    def _body(self, request: Request) -> OpenAiJson:
        asked = {"messages": json.loads(request.messages)} if request.messages else {"prompt": request.token_ids}
        body = {"model": self._options["model"], **asked, self._limit_name: request.max_tokens}
        body |= {"temperature": request.temperature, "top_p": request.top_p}
        schema = request.json_schema and {"name": "answer", "schema": json.loads(request.json_schema), "strict": True}
        given = {
            "stop": self._stops(request),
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
        if self._is_vllm:
            body |= self._beyond_the_standard(request)
        return body | self._options["extra_body"]

    def _beyond_the_standard(self, request: Request) -> OpenAiJson:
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

    def _as_ids(self, request: Request, choice: OpenAiJson) -> Update:
        if choice.get("token_ids") is None:
            raise EngineError("the server returns no token ids, as vLLM does from 0.10.2 on. Set `dialect: standard`")
        return Update(request.key, choice["token_ids"], None, (choice.get("logprobs") or {}).get("token_logprobs"))

    def _as_text(self, request: Request, reply: OpenAiJson) -> Update:
        choice = reply["choices"][0]
        text = _text_in(choice)
        if not isinstance(text, str):
            raise RowError(f"the server's answer is not text: {cause_in(text, self._options)}")
        if choice.get("finish_reason") == "content_filter":
            raise RowError("the server's content filter withheld the answer")
        finish_reason, stop = self._ending(request, choice)
        completion = Completion(request.key, storable(text), finish_reason, stop, token_ids=None)._replace(
            counted_prompt=_count(reply.get("usage"), "prompt_tokens"),
            counted_output=_count(reply.get("usage"), "completion_tokens"),
        )
        message = _message_in(choice)
        if request.tools and message.get("tool_calls"):
            completion = completion._replace(calls=json.dumps(message["tool_calls"]))
        elif not text.strip() and any(map(message.get, _REASONING)):
            completion = completion._replace(only_reasoned=True)
        return Update(request.key, [], whole=completion)

    def _ending(self, request: Request, choice: OpenAiJson) -> tuple[str, str | None]:
        reason = choice.get("finish_reason")
        if reason != "stop":
            return {"length": "length", "tool_calls": "eos"}.get(str(reason), "unknown"), None
        # The standard says "stop" for an end token too. vLLM and SGLang each add what matched.
        matched = [choice[name] for name in ("stop_reason", "matched_stop") if name in choice]
        if matched and matched[0] in request.stop:
            return "stop", matched[0]
        return ("eos" if matched or not self._stops(request) else "unknown"), None
