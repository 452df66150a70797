"""Two exports behind one runner: one for plain texts, and one for the requests with images."""

from prefect_evals.engines.worker.protocol import Request, Runner, Update


class RoutingRunner:
    mixes_adapters = False

    def __init__(self, for_texts: Runner, for_images: Runner) -> None:
        self.gives_logprobs = for_texts.gives_logprobs
        self._runners = for_texts, for_images
        self._running: tuple[set[str], set[str]] = set(), set()

    def use(self, adapter: str | None) -> None:
        for runner in self._runners:
            runner.use(adapter)

    def wants_requests(self) -> bool:
        return all(runner.wants_requests() for runner in self._runners)

    def add(self, requests: list[Request]) -> None:
        for has_images, (runner, keys) in enumerate(zip(self._runners, self._running, strict=True)):
            own = [request for request in requests if bool(request.media) == has_images]
            keys.update(request.key for request in own)
            runner.add(own)

    def step(self) -> list[Update]:
        busy = (runner for runner, keys in zip(self._runners, self._running, strict=True) if keys)
        return next(busy).step()

    def end(self, key: str) -> None:
        for runner, keys in zip(self._runners, self._running, strict=True):
            if key in keys:
                keys.remove(key)
                runner.end(key)
