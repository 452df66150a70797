"""Attention over our own cache, in which a prefix that rows share is held once and no prompt is padded.

A pass feeds the model one flat run of tokens: one for each row that generates, and then the prompts that are being
read. Its attention layers call `Pass.attend`, which tells them apart again.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_OURS, _RECORDING = "shared_prefixes", "recorded_sdpa"
# Storage grows in these steps, since each step copies it.
_ROWS_STEP, _TOKENS_STEP = 8, 64


class KeysAndValues(NamedTuple):
    """One layer's. Their last axes are the heads, the tokens and a head's width."""

    keys: Any
    values: Any


@dataclass(eq=False)
class Prefix:
    """One prompt's cache. Other rows use as much of it as they have in common with it."""

    ids: list[int]
    images_digest: str = ""
    position_shift: int = 0
    layers: list[KeysAndValues] = field(default_factory=list)


@dataclass
class Span:
    """A text's cached tokens: the first `shared` in a prefix, and `own` more in its slot."""

    prefix: Prefix | None
    shared: int
    own: int = 0

    @property
    def next_position(self) -> int:
        return self.shared + self.own + (self.prefix.position_shift if self.prefix else 0)


class Reading(NamedTuple):
    """Tokens that follow a span's shared ones, and the slot or the new prefix that gets them."""

    span: Span
    ids: list[int]
    into: int | Prefix


class Slots:
    """The rows' own tokens. Each layer has one tensor for all rows, so that they attend in one call."""

    def __init__(self) -> None:
        self.layers: list[KeysAndValues] = []
        self._rows = self._tokens = 0

    def reserve(self, rows: int, tokens: int) -> None:
        if rows <= self._rows and tokens <= self._tokens:
            return
        self._rows, self._tokens = (
            -(-rows // _ROWS_STEP) * _ROWS_STEP if rows > 1 else 1,
            -(-tokens // _TOKENS_STEP) * _TOKENS_STEP,
        )
        for index, layer in enumerate(self.layers):
            self.layers[index] = KeysAndValues(*map(self._resized, layer))

    def layer(self, index: int, like: KeysAndValues) -> KeysAndValues:
        if index == len(self.layers):
            self.layers.append(KeysAndValues(*(self._resized(tensor[None, :, :0]) for tensor in like)))
        return self.layers[index]

    def erase(self, slot: int, tokens: int) -> None:
        """A row that overflowed would otherwise spoil the next ones in its slot, though they mask its tokens."""
        for layer in self.layers:
            for tensor in layer:
                tensor[slot, :, :tokens] = 0

    def move(self, source: int, target: int, tokens: int) -> None:
        for layer in self.layers:
            for tensor in layer:
                tensor[target, :, :tokens] = tensor[source, :, :tokens]

    def _resized(self, old: Any) -> Any:
        # Zeros, since a masked NaN would still spoil a sum.
        new = old.new_zeros((self._rows, old.shape[1], self._tokens, old.shape[3]))
        kept = old[: self._rows, :, : self._tokens]
        new[: len(kept), :, : kept.shape[2]] = kept
        return new


class Pass:
    """`generating` are the spans of the first slots, in order."""

    def __init__(self, slots: Slots, generating: list[Span], readings: list[Reading]) -> None:
        self.windows: set[int] = set()
        """Those that the layers have asked for."""
        self._slots = slots
        self._generating = generating
        self._readings = readings
        self._layer = 0
        self._layout = functools.cache(self._lay_out)
        self._reading_mask = functools.cache(_reading_mask)

    def attend(
        self, module: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float | None = None, **options: Any
    ) -> tuple[Any, None]:
        if options.get("softcap") or options.get("s_aux") is not None:
            raise NotImplementedError("capped scores and sinks")
        if window := options.get("sliding_window"):
            self.windows.add(window)
        query, new = query[0] * (scaling or query.shape[-1] ** -0.5), KeysAndValues(key[0], value[0])
        stored = self._slots.layer(self._layer, new)
        start = len(self._generating)
        outputs = [self._generate(query[:, :start], _between(new, 0, start), stored, window)] if start else []
        for reading in self._readings:
            end = start + len(reading.ids)
            outputs.append(self._read(reading, query[:, start:end], _between(new, start, end), stored, window))
            start = end
        self._layer += 1
        return (torch.cat(outputs) if outputs[1:] else outputs[0].contiguous())[None], None

    def _read(self, reading: Reading, query: Any, new: KeysAndValues, stored: KeysAndValues, window: int | None) -> Any:
        span, count = reading.span, len(reading.ids)
        seen = new
        if span.prefix:
            shared = _between(span.prefix.layers[self._layer], 0, span.shared)
            seen = KeysAndValues(*(torch.cat(pair, dim=1) for pair in zip(shared, new, strict=True)))
        if isinstance(reading.into, Prefix):
            # A copy, or it would keep the whole pass's tensor alive.
            reading.into.layers.append(seen if span.prefix else KeysAndValues(*(tensor.clone() for tensor in new)))
        else:
            for target, tensor in zip(stored, new, strict=True):
                target[reading.into, :, :count] = tensor
        mask = self._reading_mask(span.shared, count, window, query.device)
        # A GPU's efficient kernel takes no grouped heads beside a mask.
        keys, values = (tensor.repeat_interleave(len(query) // len(tensor), dim=0)[None] for tensor in seen)
        output = scaled_dot_product_attention(query[None], keys, values, mask, is_causal=mask is None, scale=1.0)
        return output[0].transpose(0, 1)

    def _generate(self, query: Any, new: KeysAndValues, stored: KeysAndValues, window: int | None) -> Any:
        layout, rows = self._layout(window, query.device), len(self._generating)
        for target, tensor in zip(stored, new, strict=True):
            target[layout.rows, :, layout.written_at] = tensor.transpose(0, 1)
        keys, values = (tensor[:rows, :, : layout.own_tokens] for tensor in stored)
        # The heads that share keys stand where tokens would, so those are read once.
        query = query.transpose(0, 1).unflatten(1, (keys.shape[1], -1))
        scores = layout.mask.expand(*query.shape[:3], -1).clone()
        scores[..., : layout.own_tokens] += query @ keys.mT
        for prefix, users, length in layout.prefixes:
            shared_keys = prefix.layers[self._layer].keys[:, :length]
            place = slice(layout.own_tokens, layout.own_tokens + length)
            scores[users, ..., place] += _times_shared(query[users], shared_keys.mT)
        weights = scores.softmax(-1).to(values.dtype)
        output = weights[..., : layout.own_tokens] @ values
        for prefix, users, length in layout.prefixes:
            place = slice(layout.own_tokens, layout.own_tokens + length)
            output[users] += _times_shared(weights[users, ..., place], prefix.layers[self._layer].values[:, :length])
        return output.flatten(1, 2)

    def _lay_out(self, window: int | None, device: Any) -> "_Layout":
        spans = self._generating
        own, shared = (
            torch.tensor(values, device=device)[:, None]
            for values in zip(*((span.own, span.shared) for span in spans), strict=True)
        )
        own_tokens, shared_tokens = max(span.own for span in spans) + 1, max(span.shared for span in spans)
        in_slot, in_prefix = (torch.arange(count, device=device) for count in (own_tokens, shared_tokens))
        is_there = torch.cat([in_slot <= own, in_prefix < shared], dim=1)
        distances = torch.cat([own - in_slot, own + shared - in_prefix], dim=1)
        visible = is_there & (distances < window) if window else is_there
        users: dict[Prefix, list[int]] = defaultdict(list)
        for row, span in enumerate(spans):
            if span.prefix:
                users[span.prefix].append(row)
        prefixes = [
            (
                prefix,
                slice(None) if len(rows) == len(spans) else torch.tensor(rows, device=device),
                max(spans[row].shared for row in rows),
            )
            for prefix, rows in users.items()
        ]
        mask = torch.where(visible, 0.0, -torch.inf)[:, None, None]
        return _Layout(torch.arange(len(spans), device=device), own[:, 0], own_tokens, mask, prefixes)


class _Layout(NamedTuple):
    """Of the generating rows. Their scores are for their own tokens first, and then for their prefixes'."""

    rows: Any
    written_at: Any
    own_tokens: int
    mask: Any
    prefixes: list[tuple[Prefix, Any, int]]
    """Each with the rows that use it, and the most of it that any does."""


def _between(layer: KeysAndValues, start: int, end: int) -> KeysAndValues:
    return KeysAndValues(layer.keys[:, start:end], layer.values[:, start:end])


def _times_shared(by_row: Any, shared: Any) -> Any:
    """All the rows in one product for each head, so that the prefix is read once."""
    product = by_row.transpose(0, 1).flatten(1, 2) @ shared
    return product.unflatten(1, (len(by_row), -1)).transpose(0, 1)


def _reading_mask(shared: int, count: int, window: int | None, device: Any) -> Any:
    """`None` if it is only causal."""
    if not shared and count <= (window or count):
        return None
    mask = torch.ones((count, shared + count), dtype=torch.bool, device=device).tril_(shared)
    return mask.triu_(shared - window + 1) if window else mask


def attending_with(step: Pass, model: Any) -> Any:
    # With no mask registered under its name, transformers builds none.
    return _using(_OURS, step.attend, model)


def recording_into(prefix: Prefix, model: Any) -> Any:
    """For a pass with the model's own masks, which may let an image's tokens see each other."""

    def attend(module: Any, query: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
        prefix.layers.append(KeysAndValues(key[0], value[0]))
        return sdpa_attention_forward(module, query, key, value, *arguments, **options)

    AttentionMaskInterface.register(_RECORDING, sdpa_mask)
    return _using(_RECORDING, attend, model)


@contextmanager
def _using(name: str, attend: Callable[..., Any], model: Any) -> Iterator[None]:
    configs = [model.config.get_text_config(), model.get_decoder().config]
    before = configs[0]._attn_implementation
    AttentionInterface.register(name, attend)
    try:
        for config in configs:
            config._attn_implementation = name
        yield
    finally:
        for config in configs:
            config._attn_implementation = before
        AttentionInterface.register(name, None)  # It holds the cache.
