"""A server with OpenAI's API: what it says of itself, and the client for it."""

import asyncio
from typing import Any

from prefect_evals.engines.openai.worker_options import BUSY_OR_DOWN, OpenAiWorkerOptions
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner, ServerFacts
from prefect_evals.engines.worker.retry import START_SECONDS, cause_in
from prefect_evals.errors import EngineError, suggest

_NEED_IDS = ("stop_token_ids", "ignore_eos", "bad_words", "logprobs", "keep_special_tokens")
# Servers pass over what they do not know, so nothing shows that one of these has acted.
_BEYOND_THE_STANDARD = ("top_k", "min_p", "repetition_penalty", "min_tokens")
_DIALECTS_BY_OWNER = {"vllm": "vllm", "llamacpp": "llama.cpp"}


def describe(options: OpenAiWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    versions("openai", "openai")
    owners = asyncio.run(_owners(options))
    # Some servers accept any name, with whichever model they have.
    if options["model"] not in owners and not options["unlisted"]:
        hint = f"{suggest(options['model'], owners)} If it is served"
        if not owners:
            hint = "Check that `url` ends as the server's API does, as in /v1. Only if it does, and has no list"
        raise EngineError(f"{options['url']} lists no model {options['model']!r}. {hint}, set `unlisted: true`")
    dialect = options["dialect"] or _DIALECTS_BY_OWNER.get(str(owners.get(options["model"])), "standard")
    identity = options["address"] | {"api": options["api"], "extra_body": options["extra_body"], "dialect": dialect}
    lacks = dict.fromkeys(_NEED_IDS, "use vLLM with `api: completions`")
    warnings = {}
    if dialect != "vllm":
        lacks |= dict.fromkeys(_BEYOND_THE_STANDARD, "put it in the engine's `extra_body` if the server has it")
    elif options["api"] == "completions":
        return EngineDescription(identity)
    if dialect == "llama.cpp":
        del lacks["top_k"], lacks["min_p"]
        lacks["likelihoods"] = "score on another engine"
        for penalty in ("presence_penalty", "frequency_penalty"):
            warnings[penalty] = f"llama.cpp applies `{penalty}` to the last 64 tokens, the prompt's among them."
    return EngineDescription(identity, server=ServerFacts(lacks, warnings, gives_text=True))


def load(options: OpenAiWorkerOptions, folder: None, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.openai.runner import OpenAiRunner

    return OpenAiRunner(options, open_client(options), load_config)


def open_client(options: OpenAiWorkerOptions) -> Any:
    import openai

    # The client insists on a key, which servers without one ignore. Retries and deadlines are the same for all servers.
    return openai.AsyncOpenAI(
        base_url=options["url"],
        api_key=options["api_key"] or "none",
        default_headers=options["headers"],
        max_retries=0,
        timeout=openai.Timeout(None, connect=START_SECONDS),
    )


async def _listing(client: Any) -> Any:
    """A server that is busy gets more tries, and one that is down gets none."""
    import openai

    try:
        return await client.get("/models", cast_to=object, options={"timeout": START_SECONDS})
    except (openai.RateLimitError, openai.InternalServerError):
        return await client.get("/models", cast_to=object, options={"timeout": START_SECONDS, "max_retries": 4})


async def _owners(options: OpenAiWorkerOptions) -> dict[str, str | None]:
    """By the name of each listed model."""
    import openai

    async with open_client(options) as client:
        try:
            listing = await _listing(client)
        except openai.APIConnectionError as error:
            cause = cause_in(error.__cause__ or error, options) or "no answer"
            raise EngineError(f"cannot reach {options['url']} ({cause}). Start the server, or check `url`") from None
        except openai.APIStatusError as error:
            is_down = error.status_code in BUSY_OR_DOWN
            if error.status_code in (404, 405, 501) or (options["unlisted"] and not is_down):
                return {}
            advice = "Check `api_key`" if error.status_code in (401, 403) else "See to the server"
            if not is_down:
                advice += ". If it refuses only to list its models, set `unlisted: true`"
            raise EngineError(f"{options['url']} says: {cause_in(error, options)}. {advice}") from None
        except ValueError:  # It is not JSON.
            return {}
    # Some hosts give the bare list.
    models = listing.get("data") if isinstance(listing, dict) else listing
    listed = [model for model in models if isinstance(model, dict)] if isinstance(models, list) else []
    return {str(model.get("id")): model.get("owned_by") for model in listed}
