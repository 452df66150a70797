"""Which samples are one piece of evidence: those of one `cluster`, and copies, whatever their ids."""

import hashlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.errors import InputError, RowError
from prefect_evals.media.references import FIELD as MEDIA
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.utils.json_text import Fields, as_text, dumps, loads

BenchmarkKeys = Mapping[str, Any]  # As a user wrote them, and as a manifest of any release holds them.
_TEMPLATES = ("prompt", "system", "description", "prefill", "turns", "choices", "continuation", "document")


class Asked(NamedTuple):
    """The columns of a sample's first row that tell what it is."""

    input: str
    prompt: str | None
    target: str | None


def cluster_labels(definition: BenchmarkKeys, samples: Iterable[Asked]) -> np.ndarray:
    """For each sample, the position of the first in its cluster."""
    contents = _Contents(definition)
    column = definition.get("cluster")
    digests = bytearray()
    names = []
    for position, sample in enumerate(samples):
        digests += hashlib.blake2b(dumps(contents.of(sample) or position).encode(), digest_size=8).digest()
        if column:
            names.append(sys.intern(as_text(loads(sample.input)[column])))
    keys = [np.frombuffer(digests, np.uint64), *([np.array(names, object)] if column else [])]
    return joined([np.unique(key, return_inverse=True)[1] for key in keys])


class _Contents:
    def __init__(self, definition: BenchmarkKeys) -> None:
        benchmark = Benchmark.model_construct(None, **{key: definition.get(key) for key in _TEMPLATES})
        self._conversation = Conversation(benchmark, Candidate(column="-"))
        self._expectations = Expectations(benchmark)
        tools = definition.get("tools", {})
        self._other_columns = [tools[key] for key in ("column", "expected") if tools.get(key)]
        # A row's prompt holds only the first turn.
        self._other_columns += [definition["turns"]] if definition.get("turns") else []
        # Other few-shot examples do not make it another question.
        self._has_shots = bool(definition.get("shots", {}).get("count"))
        self._is_told_by_its_prompt = benchmark.kind == "generation" and not (self._other_columns or self._has_shots)
        self._has_images = "images" in definition
        self._is_runaway = False
        """Its template keeps meeting a limit, which must not cost stored outputs their scores."""

    def of(self, sample: Asked) -> list[Any] | None:
        """`None` for a sample with no prompt, of which nothing shows that it is a copy."""
        if self._has_images:
            fields = loads(sample.input)
            return [self._in_words(sample), fields[MEDIA]] if MEDIA in fields else self._in_words(sample)
        return self._in_words(sample)

    def _in_words(self, sample: Asked) -> list[Any] | None:
        if sample.prompt and self._is_told_by_its_prompt:
            return [sample.prompt, sample.target]
        fields = loads(sample.input)
        prompt = sample.prompt if sample.prompt and not self._has_shots else self._rendered(fields) or sample.prompt
        beyond = [fields.get(name) for name in self._other_columns]
        return [prompt, sample.target, self._expectations.fields_read(fields), beyond] if prompt else None

    def _rendered(self, fields: Fields) -> list[Any] | None:
        """A column's rows hold no prompt."""
        if self._is_runaway:
            return None
        try:
            system, turns = self._conversation.of(fields)
            is_blank = not any(turn["content"].strip() for turn in turns)
            return None if is_blank else [system, self._conversation.description(fields), turns]
        except RowError:
            return None
        except InputError:
            self._is_runaway = True
            return None


def joined(groupings: list[np.ndarray]) -> np.ndarray:
    """Samples that share a group in any of them, directly or through others, get one label."""
    labels = np.arange(len(groupings[0]))
    earlier = None
    while earlier is None or (labels != earlier).any():
        earlier = labels
        for groups in groupings:
            first = np.full(len(labels), len(labels))
            np.minimum.at(first, groups, labels)
            labels = first[groups]
        labels = labels[labels]
    return labels
