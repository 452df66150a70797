"""sentence-transformers in a process of its own, which keeps torch out of the one that plans and scores."""

import functools
import json
import os
import subprocess
import sys
import threading
import weakref
from typing import Any, NamedTuple

from prefect_evals.errors import RowError
from prefect_evals.utils.processes import NO_USAGE_REPORTS, Tether

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
_QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
_EMBEDDINGS_KEPT = 20_000


class EmbeddingModel(NamedTuple):
    folder: str
    digest: str
    """Of its files' content."""


class Embedder:
    """Its process ends when no scorer holds it any longer."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._running: list[Tether] = []
        self._load_error: str | None = None
        weakref.finalize(self, _end, self._running)

    def load(self) -> None:
        """If that fails, `cosine` says why."""
        if self._running or self._load_error:
            return
        command, pipe = [sys.executable, "-c", _PROGRAM, self._folder, *sys.path], subprocess.PIPE
        self._running.append(Tether(command, stdin=pipe, stdout=pipe, env=os.environ | NO_USAGE_REPORTS | _QUIET))
        try:
            self.cosine("a", "b")
        except RowError as error:
            self._load_error = f"its model did not load: {error}"

    def cosine(self, first: str, second: str) -> float:
        self.load()
        if self._load_error:
            raise RowError(self._load_error)
        with self._lock:
            reply = self._ask(json.dumps([first, second]))
        if isinstance(reply, str):
            raise RowError(reply)
        return reply

    def _ask(self, request: str) -> float | str:
        process = self._running[0].process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(f"{request}\n".encode())
            process.stdin.flush()
            return json.loads(process.stdout.readline())
        except BaseException as error:  # After a time-out, its late reply would be taken for the next row's.
            _end(self._running)
            if isinstance(error, OSError | ValueError):
                raise RowError(f"the embedding process ended with status {process.returncode}") from None
            raise


_embedders = weakref.WeakValueDictionary[str, Embedder]()


def embedder_of(model: EmbeddingModel) -> Embedder:
    return _embedders.setdefault(model.digest, Embedder(model.folder))


def _end(running: list[Tether]) -> None:
    while running:
        running.pop().end()


def serve(folder: str) -> None:
    """Answer each line of two texts with their cosine, or with an error's text."""
    # Libraries print, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    @functools.cache
    def model() -> Any:
        from sentence_transformers import SentenceTransformer

        # An engine may be using all the GPU's memory.
        return SentenceTransformer(folder, device="cpu")

    @functools.lru_cache(maxsize=_EMBEDDINGS_KEPT)
    def embedding(text: str) -> Any:
        # Alone, since a batch's padding would change the last digits, and with them the version's id.
        return model().encode(text, normalize_embeddings=True, show_progress_bar=False)

    for line in sys.stdin:
        first, second = json.loads(line)
        try:
            reply: float | str = float(embedding(first) @ embedding(second))
        except Exception as error:
            reply = f"{type(error).__name__}: {error}"
        print(json.dumps(reply), file=replies, flush=True)
