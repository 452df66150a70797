"""A lane: one loaded engine working through its generators' missing requests, storing answers as they come."""

import itertools
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefect_evals.building import Build, build
from prefect_evals.engines.child import Child
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.loading import Seat, load_engine, seat
from prefect_evals.models.model import require_unchanged
from prefect_evals.planning.generators import Generator
from prefect_evals.planning.ledger import Ledger, open_ledger
from prefect_evals.planning.planner import Plan
from prefect_evals.progress import Listener, Progress
from prefect_evals.store.generations import store_answers, store_probe
from prefect_evals.store.store import Store
from prefect_evals.suspects import Suspects
from prefect_evals.timing import Stopwatch
from prefect_evals.worker.probing import CHANGES_NOTHING
from prefect_evals.worker.protocol import Answer, Request

logger = logging.getLogger(__name__)

_SHARD_SIZE = 512
_SAVE_EVERY_SECONDS = 10.0
_SAVE_EVERY_ANSWERS = 10_000
_FRUITLESS_TRIES = 3
# Past this, the fault is taken to be the engine's.
_BLAMED_IN_A_ROW = 5


def start_progress(plan: Plan, listener: Listener | None = None) -> Progress:
    with open_ledger(plan.ledger) as ledger:
        counts = ledger.request_counts()
    logger.info("Requests: %d to generate, %d reused.", counts["missing"], counts["reused"])
    return Progress(counts["reused"], counts["reused"] + counts["missing"], listener)


def lanes_with_work(plan: Plan) -> Iterator[list[str]]:
    """Each lane's candidates that have missing requests when its turn comes."""
    for candidates in plan.lanes():
        with open_ledger(plan.ledger) as ledger:
            busy = [name for name in candidates if ledger.count_unanswered(plan.generators[name].key)]
        if busy:
            yield busy


def run_lane(plan: Plan, candidates: list[str], progress: Progress) -> dict[str, Any]:
    """Give every missing request an answer or an error. Return the lane's timing."""
    with open_ledger(plan.ledger) as ledger, tempfile.TemporaryDirectory(dir=plan.ledger.parent) as scratch:
        return _Lane(plan, candidates, ledger, progress).run(Path(scratch))


class _Lane:
    def __init__(self, plan: Plan, candidates: list[str], ledger: Ledger, progress: Progress) -> None:
        self._generators = {name: plan.generators[name] for name in candidates}
        self._first = self._generators[candidates[0]]
        self._store = Store(plan.store)
        self._ledger = ledger
        self._progress = progress
        self._stopwatch = Stopwatch()
        self._seats: list[Seat] = []
        self._probing: str | None = None
        self._unsaved: list[Answer] = []
        self._suspects = Suspects()

    def run(self, scratch: Path) -> dict[str, Any]:
        try:
            built = self._build()
            self._stopwatch.enter("load")
            self._seat_generators(scratch)
            self._serve_until_done(built)
        except EngineError as error:
            self._fail(list(self._generators.values()), error)
        self._progress.finish_lane()
        return {"candidates": list(self._generators), **self._stopwatch.read()}

    def _build(self) -> Build:
        acts = None
        try:
            built, acts = build(self._first, self._store), True
            return built
        except EngineError as error:
            acts = False if str(error) == CHANGES_NOTHING else None
            raise
        finally:
            # A merge is built only if its own probe passes.
            for generator in self._generators.values():
                if generator.merged_adapter and acts is not None:
                    store_probe(self._store, generator.key, {"compared": "log-probabilities", "acts": acts})

    def _seat_generators(self, scratch: Path) -> None:
        distinct = {generator.key: generator for generator in self._generators.values()}
        # The base model is loaded first in any case, for the probe.
        for generator in sorted(distinct.values(), key=lambda generator: generator.adapter is not None):
            try:
                self._seats.append(seat(generator, scratch))
            except EngineError as error:
                self._fail([generator], error)

    def _fail(self, generators: list[Generator], error: EngineError) -> None:
        cause = f"failed to {self._stopwatch.phase.replace('_', ' ')}: {error}"
        names = [name for name, generator in self._generators.items() if generator in generators]
        logger.error("Candidate %s %s", ", ".join(map(repr, names)), cause)
        for generator in generators:
            self._ledger.fail_unanswered(generator.key, cause)

    def _work_left(self) -> int:
        counts = [self._ledger.count_unanswered(each.generator.key) for each in self._seats]
        self._seats = list(itertools.compress(self._seats, counts))
        return sum(counts)

    def _serve_until_done(self, built: Build) -> None:
        crashes_by_work_left: Counter[int] = Counter()
        while self._work_left():
            try:
                self._serve(built)
                return
            except EngineCrash as crash:
                if self._stopwatch.phase == "generate" and self._suspects.any_running:
                    self._narrow_down(crash)
                    continue
                left = self._work_left()
                crashes_by_work_left[left] += 1
                if crashes_by_work_left[left] < _FRUITLESS_TRIES:
                    logger.warning("The engine broke, and is started again: %s", crash)
                elif self._probing:
                    self._fail(self._probed_generators(), crash)
                else:
                    raise

    def _narrow_down(self, crash: EngineCrash) -> None:
        culprit = self._suspects.blame()
        if self._suspects.blamed_in_a_row > _BLAMED_IN_A_ROW:
            raise crash
        logger.warning("The engine broke, and is started again: %s", crash)
        if culprit:
            self._ledger.add_failures({culprit: f"this request keeps crashing the engine: {crash}"})
            self._progress.advance(1, 0, 0)

    def _serve(self, built: Build) -> None:
        self._stopwatch.enter("load")
        self._suspects.engine_ended()
        self._probing = None
        logger.info("Loading %s on %s.", ", ".join(self._generators), self._first.engine.options.name)
        extent = self._ledger.extent([generator.key for generator in self._generators.values()])
        with load_engine(built, self._seats, extent) as child:
            try:
                self._converse(child)
            finally:
                self._save()

    def _shards(self) -> Iterator[dict[str, Any]]:
        self._progress.start_clock()
        for each, group in self._suspects.groups(self._seats):
            yield self._hand_out(each, group) | {"alone": True}
        self._save()
        for each in self._seats:
            requests = self._ledger.unanswered(each.generator.key)
            while shard := list(itertools.islice(requests, _SHARD_SIZE)):
                yield self._hand_out(each, shard)

    def _hand_out(self, seat: Seat, requests: list[Request]) -> dict[str, Any]:
        self._suspects.start(seat, requests)
        return seat.shard(requests)

    def _converse(self, child: Child) -> None:
        shards = self._shards()
        saved_at = time.monotonic()
        while "result" not in (message := child.receive(timeout=1)):
            if "wants" in message:
                child.send(next(shards, None))
            elif "phase" in message:
                if self._stopwatch.phase == "load":
                    require_unchanged(self._first.model)
                self._stopwatch.enter(message["phase"])
                self._probing = message.get("adapter")
            elif "probe" in message:
                for generator in self._probed_generators():
                    store_probe(self._store, generator.key, message["probe"])
            elif "answers" in message:
                answers = [Answer(*answer) for answer in message["answers"]]
                self._unsaved += answers
                self._suspects.settle([*(answer.key for answer in answers), *message["failures"]])
                self._ledger.add_failures(message["failures"])
                self._stopwatch.count(message["tokens"], message["first_token_waits"])
                finished = len(message["answers"]) + len(message["failures"])
                self._progress.advance(finished, message["tokens"], message["under_way"])
            if time.monotonic() - saved_at >= _SAVE_EVERY_SECONDS or len(self._unsaved) >= _SAVE_EVERY_ANSWERS:
                self._save()
                saved_at = time.monotonic()

    def _probed_generators(self) -> list[Generator]:
        return [each.generator for each in self._seats if each.adapter == self._probing]

    def _save(self) -> None:
        for generator, answers in self._ledger.new_to_the_store(self._unsaved).items():
            store_answers(self._store, generator, answers)
        self._ledger.add_answers(self._unsaved, fresh=True)
        self._unsaved = []
