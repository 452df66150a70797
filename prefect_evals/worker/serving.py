"""Drive a loaded engine: feed it shards, watch its tokens, and end each request when it is done."""

from collections.abc import Callable, Iterator

from prefect_evals.worker.decoding import Decoder
from prefect_evals.worker.protocol import Answer, Request, Runner
from prefect_evals.worker.watching import Watcher


def serve(
    runner: Runner, decoder: Decoder, eos_ids: set[int], next_shard: Callable[[], list[Request]]
) -> Iterator[tuple[list[Answer], dict[str, str]]]:
    """Yield what each step finished: answers, and errors by key. An empty shard means that no more will come."""
    watchers: dict[str, Watcher] = {}
    more = True
    while more or watchers:
        if more and runner.wants_requests():
            shard = next_shard()
            more = bool(shard)
            watchers.update({request.key: Watcher(request, decoder, eos_ids) for request in shard})
            runner.add(shard)
            continue
        answers, failures = [], {}
        for key, token_ids, error in runner.step():
            if answer := watchers[key].feed(token_ids):
                answers.append(answer)
            elif error:
                failures[key] = error
            else:
                continue
            del watchers[key]
            runner.end(key)
        if answers or failures:
            yield answers, failures
