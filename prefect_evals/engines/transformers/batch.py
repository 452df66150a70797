"""What the two ways of batching share: the rows that wait, the limits, and going on after running out of memory."""

import copy
import sys
from typing import Any

from prefect_evals.engines.transformers.vision import TransformersVision
from prefect_evals.engines.worker.messages import WARNING_PREFIX
from prefect_evals.engines.worker.torch_sampling import SampledSequence


class Batch:
    def __init__(self, model: Any, vision: TransformersVision | None, batch_size: int, batch_tokens: int) -> None:
        self.waiting: list[SampledSequence] = []
        self.rows: list[SampledSequence] = []
        """In the order of the logits. One that has ended leaves at the next step."""
        self._model = model
        self._vision = vision
        self._batch_size = batch_size
        self._batch_tokens = batch_tokens
        self._tokens_that_fit = sys.maxsize

    def add(self, rows: list[SampledSequence]) -> None:
        raise NotImplementedError

    def step(self) -> Any:
        """The next token's logits for each of `rows`."""
        raise NotImplementedError

    def clear(self) -> None:
        """Drop the rows, and all that is cached."""
        self.rows = []

    def halve(self) -> SampledSequence | None:
        """After running out of memory. Return the row that must fail, if it ran alone."""
        running = [row for row in self.rows if not row.ended]
        self.clear()
        if len(running) < 2:
            return running[0] if running else None
        if self._tokens_that_fit == sys.maxsize:
            print(f"{WARNING_PREFIX}A batch of {len(running)} ran out of memory, and is halved.", file=sys.stderr)
        # In tokens, so that shorter texts still run in large batches.
        half = len(running) * max(len(row.token_ids) for row in running) // 2
        self._tokens_that_fit = min(self._tokens_that_fit, half)
        self._put_back(running)
        return None

    def _put_back(self, rows: list[SampledSequence]) -> None:
        """They wait again, and go on from the tokens that they have."""
        self.add([copy.copy(row) for row in rows])
        for row in rows:
            row.ended = True
