"""Drive a loaded engine: feed it shards, watch its tokens, and end each request when it is done."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from prefect_evals.worker.decoding import Decoder
from prefect_evals.worker.protocol import Request, Runner
from prefect_evals.worker.watching import Watcher

_MEASURE_EVERY_SECONDS = 0.5


def serve(
    runner: Runner, decoder: Decoder, eos_ids: set[int], next_shard: Callable[[], list[Request]]
) -> Iterator[dict[str, Any]]:
    """Yield reports of answers, errors by key, and work under way. An empty shard means that no more will come."""
    watchers: dict[str, Watcher] = {}
    more = True
    tokens, under_way, measured = 0, 0.0, time.monotonic()
    while more or watchers:
        if more and runner.wants_requests():
            shard = next_shard()
            more = bool(shard)
            watchers.update({request.key: Watcher(request, decoder, eos_ids) for request in shard})
            runner.add(shard)
            continue
        answers, failures = [], {}
        for key, token_ids, error in runner.step():
            tokens += len(token_ids)
            if answer := watchers[key].feed(token_ids):
                answers.append(answer)
            elif error:
                failures[key] = error
            else:
                continue
            del watchers[key]
            runner.end(key)
        if is_due := time.monotonic() - measured >= _MEASURE_EVERY_SECONDS:
            under_way, measured = sum(watcher.share_done for watcher in watchers.values()), time.monotonic()
        if answers or failures or is_due:
            yield {"answers": answers, "failures": failures, "tokens": tokens, "under_way": under_way}
            tokens = 0
