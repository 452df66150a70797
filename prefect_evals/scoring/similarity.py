"""The cosine between the embeddings of an answer and its target."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Literal, Self

from pydantic import PrivateAttr

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.base import Case, Range, RowScore, Score, Scorer
from prefect_evals.scoring.embedder import Embedder, EmbeddingModel, embedder_of
from prefect_evals.utils.config_model import Location, Text

_COSINES = Range(-1, 1)
# What lies below differs between CPUs.
_DIGITS = 6


class Similarity(Scorer):
    name: Literal["similarity"] = "similarity"
    model: Location = "sentence-transformers/all-MiniLM-L6-v2"
    revision: Text | None = None
    folder: Location | None = None
    """Where a relative `model` starts."""
    _files: EmbeddingModel | None = PrivateAttr(default=None)

    # Each worker would load a model of its own.
    is_portable: ClassVar[bool] = False
    is_repeatable: ClassVar[bool] = False

    def with_files(self, files: EmbeddingModel) -> Self:
        bound = self.model_copy()
        bound._files = files
        return bound

    @property
    def code(self) -> str | None:
        return self._files.digest if self._files else None

    @property
    def declared_range(self) -> Range:
        return _COSINES

    @cached_property
    def _embedder(self) -> Embedder:
        assert self._files
        return embedder_of(self._files)

    def prepare(self, repeats: int) -> None:
        if not importlib.util.find_spec("sentence_transformers"):
            raise InputError("it needs sentence-transformers. Install prefect-evals with its [similarity] extra")

    def check_target(self, target: str) -> None:
        if not target.strip():
            raise RowError("the target is blank, so nothing can be similar to it. Fill it in")

    @contextmanager
    def scoring(self, cases: Sequence[Case]) -> Iterator[None]:
        if cases:
            self._embedder.load()
        yield

    def score(self, output: str, target: str) -> Score:
        if not (answer := output.strip()):
            return Score(_COSINES.low, None)
        cosine = round(self._embedder.cosine(answer, target.strip()), _DIGITS)
        return Score(min(max(cosine, _COSINES.low), _COSINES.high), answer)

    def score_failed_row(self, case: Case) -> RowScore:
        return RowScore(_COSINES.low, None)
