"""A lane: one loaded engine working through a generator's missing requests, storing answers as they come."""

import itertools
import logging
import time
from collections import Counter
from pathlib import Path

from prefect_evals.engines.child import Child
from prefect_evals.engines.engine import build, require_unchanged
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.planning.ledger import Ledger, open_ledger
from prefect_evals.planning.planner import Plan
from prefect_evals.progress import Listener, Progress
from prefect_evals.store.generations import store_answers
from prefect_evals.store.store import Store
from prefect_evals.worker.protocol import Answer

logger = logging.getLogger(__name__)

_SHARD_SIZE = 512
_SAVE_EVERY_SECONDS = 10.0
_SAVE_EVERY_ANSWERS = 10_000
_FRUITLESS_TRIES = 3


def start_progress(plan: Plan, listener: Listener | None = None) -> Progress:
    with open_ledger(plan.ledger) as ledger:
        counts = ledger.request_counts()
    logger.info("Requests: %d to generate, %d reused.", counts["missing"], counts["reused"])
    return Progress(counts["reused"], counts["reused"] + counts["missing"], listener)


def has_missing_requests(plan: Plan, candidate: str) -> bool:
    with open_ledger(plan.ledger) as ledger:
        return ledger.count_unanswered(plan.generators[candidate].key) > 0


def run_lane(plan: Plan, candidate: str, progress: Progress) -> dict[str, float]:
    """Give every missing request an answer or an error. Return the seconds spent to build, load and generate."""
    with open_ledger(plan.ledger) as ledger:
        return _Lane(plan, candidate, ledger, progress).run()


class _Lane:
    def __init__(self, plan: Plan, candidate: str, ledger: Ledger, progress: Progress) -> None:
        self._candidate = candidate
        self._generator = plan.generators[candidate]
        self._store = Store(plan.store)
        self._ledger = ledger
        self._progress = progress
        self._unsaved: list[Answer] = []
        self._seconds = {"build": 0.0, "load": 0.0, "generate": 0.0}
        self._phase, self._since = "build", time.monotonic()

    def run(self) -> dict[str, float]:
        try:
            self._serve_until_done(build(self._generator.engine, self._generator.model))
        except EngineError as error:
            logger.error("Candidate %r failed to %s: %s", self._candidate, self._phase, error)
            self._ledger.fail_unanswered(self._generator.key, f"failed to {self._phase}: {error}")
        self._enter(self._phase)
        self._progress.finish_lane()
        return self._seconds

    def _enter(self, phase: str) -> None:
        now = time.monotonic()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def _serve_until_done(self, folder: Path) -> None:
        crashes_by_work_left: Counter[int] = Counter()
        while self._ledger.count_unanswered(self._generator.key):
            try:
                self._serve(folder)
                return
            except EngineCrash as crash:
                left = self._ledger.count_unanswered(self._generator.key)
                crashes_by_work_left[left] += 1
                if crashes_by_work_left[left] == _FRUITLESS_TRIES:
                    raise
                logger.warning("Candidate %r: %s. Starting the engine again.", self._candidate, crash)

    def _serve(self, folder: Path) -> None:
        model, engine = self._generator.model, self._generator.engine
        self._enter("load")
        logger.info("Loading %s on %s.", self._candidate, engine.options.name)
        arguments = {"options": engine.options.model_dump(), "tokenizer_file": model.tokenizer.file}
        with Child(engine.python, "serve", folder=folder, eos_ids=model.eos_ids, **arguments) as child:
            try:
                self._converse(child)
            finally:
                self._save()

    def _converse(self, child: Child) -> None:
        requests = self._ledger.unanswered(self._generator.key)
        saved_at = time.monotonic()
        while "result" not in (message := child.receive(timeout=1)):
            if "wants" in message:
                if self._phase == "load":
                    require_unchanged(self._generator.model)
                    self._enter("generate")
                    self._progress.start_clock()
                child.send([vars(request) for request in itertools.islice(requests, _SHARD_SIZE)])
            elif "answers" in message:
                self._unsaved += [Answer(*answer) for answer in message["answers"]]
                self._ledger.add_failures(message["failures"])
                finished = len(message["answers"]) + len(message["failures"])
                self._progress.advance(finished, message["tokens"], message["under_way"])
            if time.monotonic() - saved_at >= _SAVE_EVERY_SECONDS or len(self._unsaved) >= _SAVE_EVERY_ANSWERS:
                self._save()
                saved_at = time.monotonic()

    def _save(self) -> None:
        if self._unsaved:
            store_answers(self._store, self._generator.key, self._unsaved)
            self._ledger.add_answers(self._unsaved, fresh=True)
            self._unsaved = []
