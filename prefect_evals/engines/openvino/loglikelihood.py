"""An exported model as the network of a prefix tree. GenAI's own scoring computes every choice's prompt anew."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops
from safetensors.numpy import load_file

from prefect_evals.engines.openvino.pipeline import product_for, read_model, refusing_properties
from prefect_evals.engines.openvino.worker_options import OpenVinoWorkerOptions
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in
from prefect_evals.engines.worker.prefix_tree import Attention, Masks, Place

_MASK_INPUT = 3
_LONGEST_HEAD = 8
_LAYER_NUMBER = re.compile(r"\.layers\.(\d+)\.")


class OpenVinoNetwork:
    def __init__(self, options: OpenVinoWorkerOptions, folder: str, attention: Attention) -> None:
        self._device = options["device"]
        precision = options["precision"]
        self._properties: dict[str, object] = {"INFERENCE_PRECISION_HINT": precision, "KV_CACHE_PRECISION": precision}
        self._properties |= options["properties"]
        self._attention = attention
        self._folder = folder
        self._adapter: str | None = None
        self._request: Any = None
        self._takes_a_mask = False
        self._cached = 0
        self._empty: dict[str, np.ndarray] = {}
        self._cache: dict[str, np.ndarray] = {}

    def use(self, adapter: str | None) -> None:
        if adapter != self._adapter:
            self._adapter, self._request = adapter, None

    def flat(self, texts: list[list[int]], places: list[Place], most_rows: int) -> Iterator[Any]:
        """One text at a time, with all its rows."""
        for index, ids in enumerate(texts):
            self._compiled(takes_a_mask=False).reset_state()
            self._cached = 0
            yield self._infer(ids, list(range(len(ids))), [place.position for place in places if place.text == index])

    def keep(self, slots: list[int]) -> None:
        self._compiled(takes_a_mask=True)
        if slots:
            self._cache = {name: np.take(array, slots, axis=2) for name, array in self._cache.items()}
        else:
            self._cache = self._empty
        self._cached = len(slots)

    def extend(self, ids: list[int], depths: list[int], masks: Masks, rows: list[int]) -> Any:
        full = _additive(masks.full)
        in_window = full if masks.in_window is None else _additive(masks.in_window)
        logprobs = self._infer(ids, depths, rows, tree_mask=full, window_mask=in_window, **self._cache)
        self._cache = {name: self._request.get_tensor(f"{name}.after").data for name in self._cache}
        return logprobs

    def _infer(self, ids: list[int], positions: list[int], rows: list[int], **more: Any) -> Any:
        self._cached += len(ids)
        values = {"input_ids": [ids], "position_ids": [positions], "attention_mask": [[1] * self._cached], "rows": rows}
        inputs = {name: np.array(value, np.int64) for name, value in values.items()} | more
        inputs["beam_idx"] = np.zeros(1, np.int32)
        known = {name for port in self._request.model_inputs for name in port.names}
        taken = {name: inputs[name] for name in known & inputs.keys()}
        return self._request.infer(taken, share_inputs=True, share_outputs=True)[0][0]

    def _compiled(self, *, takes_a_mask: bool) -> Any:
        if not self._request or takes_a_mask != self._takes_a_mask:
            self._request, self._cache = None, {}  # Freed first, so that only one is ever in memory.
            model = read_model(self._folder)
            if self._adapter:
                add_adapter(model, self._adapter)
            if takes_a_mask:
                _take_the_masks(model, self._attention)
                self._empty = _take_the_cache(model)
            _give_logprobs_of_rows(model)
            model.validate_nodes_and_infer_types()
            with refusing_properties(self._properties):
                compiled = openvino.Core().compile_model(model, self._device, self._properties)
            self._request = compiled.create_infer_request()
            self._takes_a_mask = takes_a_mask
        return self._request


def _new_input(model: Any, name: str, shape: list[int], kind: Any) -> Any:
    parameter = ops.parameter(shape, kind, name=name)
    parameter.output(0).set_names({name})
    model.add_parameters([parameter])
    return parameter


def _additive(visible: np.ndarray) -> np.ndarray:
    return np.where(visible, np.float32(0), np.float32(-np.inf))[None, None]


def _take_the_masks(model: Any, attention: Attention) -> None:
    full, in_window = (_new_input(model, name, [1, 1, -1, -1], np.float32) for name in ("tree_mask", "window_mask"))
    for node in model.get_ops():
        if node.get_type_name() == "ScaledDotProductAttention":
            layer = _LAYER_NUMBER.search(node.get_friendly_name())
            is_full = attention.sliding_layers and layer and not attention.sliding_layers[int(layer[1])]
            node.input(_MASK_INPUT).replace_source_output((full if is_full else in_window).output(0))


def _take_the_cache(model: Any) -> dict[str, np.ndarray]:
    """Return it empty. Attention over the model's own state has a kernel for single tokens, several times slower."""
    written = {sink.get_variable_id(): sink for sink in model.get_sinks()}
    empty = {}
    for index, read in enumerate(node for node in model.get_ops() if node.get_type_name() == "ReadValue"):
        name = f"cache.{index}"
        _, heads, _, width = read.get_output_partial_shape(0)
        shape = [1, heads.get_length(), -1, width.get_length()]
        kind = read.get_output_element_type(0)
        read.output(0).replace(_new_input(model, name, shape, kind).output(0))
        write = written[read.get_variable_id()]
        model.add_outputs(write.input_value(0))[0].add_names({f"{name}.after"})
        model.remove_sink(write)
        empty[name] = np.zeros([max(size, 0) for size in shape], kind.to_dtype())
    return empty


def _give_logprobs_of_rows(model: Any) -> None:
    """The rows are picked before the output head, which is a fifth of a small model's work."""
    rows = _new_input(model, "rows", [-1], np.int64)
    reader = logits = model.get_results()[0].input(0)
    for _ in range(_LONGEST_HEAD):
        node = reader.get_source_output().get_node()
        reader = node.input(0)
        if node.get_type_name() == "MatMul":
            break
    else:
        reader = logits
    reader.replace_source_output(ops.gather(reader.get_source_output(), rows, 1).output(0))
    logits.replace_source_output(ops.log_softmax(logits.get_source_output(), -1).output(0))


def add_adapter(model: Any, adapter: str, *, is_renamed: bool = False) -> None:
    """In the export of a model that sees, a layer's name starts in another way."""
    tensors = load_file(Path(adapter, WEIGHTS_FILE))
    products = {node.get_friendly_name(): node for node in model.get_ops() if node.get_type_name() == "MatMul"}
    for layer in layers_in(adapter):
        product = products[product_for(layer.removeprefix("model") if is_renamed else layer, products)]
        readers = product.output(0).get_target_inputs()
        update = product.input_value(0)
        for matrix in "AB":
            update = ops.matmul(update, ops.constant(tensors[key_of(layer, matrix)].astype(np.float32)), False, True)
        adapted = ops.add(product, update).output(0)
        for reader in readers:
            reader.replace_source_output(adapted)
