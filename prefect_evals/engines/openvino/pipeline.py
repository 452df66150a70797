"""What OpenVINO's two pipelines share: loading one with an adapter, and a request in OpenVINO's terms."""

import contextlib
import functools
import hashlib
import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from prefect_evals.engines.openvino.worker_options import OpenVinoWorkerOptions
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, layers_in
from prefect_evals.engines.worker.protocol import LoadConfig, Request
from prefect_evals.errors import EngineError

# Shapes are rounded up, so that a slightly longer prompt finds the same compiled model.
_SHAPE_STEP = 256


def device_properties(options: OpenVinoWorkerOptions, load_config: LoadConfig) -> dict[str, object]:
    if options["device"].startswith("NPU"):
        shapes = {"MAX_PROMPT_LEN": load_config.prompt_tokens, "MIN_RESPONSE_LEN": load_config.new_tokens}
        rounded = {name: math.ceil(tokens / _SHAPE_STEP) * _SHAPE_STEP for name, tokens in shapes.items()}
        return {**rounded, **options["properties"]}
    precisions = {"INFERENCE_PRECISION_HINT": options["precision"], "KV_CACHE_PRECISION": options["cache_precision"]}
    attention = {"ATTENTION_BACKEND": "SDPA"} if options["pipeline"] == "stateful" else {}
    return {**precisions, **attention, **options["properties"]}


@contextlib.contextmanager
def refusing_properties(names: Iterable[str]) -> Iterator[None]:
    """Another try would not fix an error that names one of these."""
    try:
        yield
    except RuntimeError as error:
        if named := [name for name in names if name in str(error)]:
            cause = str(error).strip().splitlines()[-1]
            raise EngineError(f"OpenVINO refuses the property {named[0]} ({cause}). Check `properties`") from None
        raise


def read_model(folder: str) -> Any:
    return openvino.Core().read_model(Path(folder, "openvino_model.xml"))


def product_for(layer: str, products: Iterable[str]) -> str:
    """OpenVINO looks for a layer's name inside its nodes' names, and passes over one that it does not find."""
    found = [name for name in products if layer in name]
    if len(found) != 1:
        raise EngineError(f"the exported model has no single place for its layer {layer}. Set `merge: true`")
    return found[0]


class Loader:
    def __init__(self, options: OpenVinoWorkerOptions, folder: str, load_config: LoadConfig) -> None:
        self._device = options["device"]
        self._folder = folder
        self._load_config = load_config
        self._properties = device_properties(options, load_config)
        self._keeps_compiled = self._device != "CPU" or options["pipeline"] == "stateful"
        self._adapters: Any = None
        # A changeable adapter slows every step, and OpenVINO cannot read back a model that it compiled for one.
        # An NPU has a way of its own to change adapters, which OpenVINO picks.
        modes = genai.AdapterConfig.Mode
        self._adapter_mode = modes.MODE_AUTO if self._device.startswith("NPU") else modes.MODE_STATIC
        precision = options["precision"]
        if precision in ("bf16", "f16"):
            abilities = openvino.Core().get_property(self._device, "OPTIMIZATION_CAPABILITIES")
            if {"bf16": "BF16", "f16": "FP16"}[precision] not in abilities:
                raise EngineError(f"this {self._device} has no {precision} arithmetic. Remove `precision`")

    def load(self, kind: Any, adapter: str | None, **arguments: Any) -> Any:
        self._adapters = None
        if adapter:
            for layer in layers_in(adapter):
                product_for(layer, self._products)
            weights = genai.Adapter(Path(adapter, WEIGHTS_FILE))
            self._adapters = arguments["adapters"] = genai.AdapterConfig(weights, 1, self._adapter_mode)

        def create(**cache: str) -> Any:
            with refusing_properties(self._properties):
                return self._create(kind, device=self._device, **self._properties, **arguments, **cache)

        if not self._keeps_compiled:
            return create()
        shaping = json.dumps([self._properties, adapter and Path(adapter).name], sort_keys=True)
        compiled = Path(self._load_config.compiled, hashlib.sha256(shaping.encode()).hexdigest()[:32])
        if compiled.exists():
            return create(CACHE_DIR=str(compiled))
        compiled.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", dir=compiled.parent) as scratch:
            pipeline = create(CACHE_DIR=str(Path(scratch, "new")))
            with contextlib.suppress(OSError):  # Another process was first.
                Path(scratch, "new").rename(compiled)
        return pipeline

    def load_stateful(self, adapter: str | None) -> Any:
        return self.load(genai.LLMPipeline, adapter)

    def generate(self, pipeline: Any, request: Request, streamer: Any) -> None:
        """On a stateful pipeline."""
        pipeline.generate(self.prompt(request), self.config(request), streamer)

    def prompt(self, request: Request) -> Any:
        return openvino.Tensor(np.array([request.token_ids], dtype=np.int64))

    def config(self, request: Request) -> Any:
        config = genai.GenerationConfig()
        config.adapters = self._adapters
        config.max_new_tokens = request.max_tokens
        config.min_new_tokens = request.min_tokens
        config.ignore_eos = not (request.beams > 1 and request.end_ids)
        if request.end_ids and (request.min_tokens or request.beams > 1 or request.json_schema):
            config.eos_token_id = request.end_ids[0]
            config.stop_token_ids = set(request.end_ids)
        config.num_beams = request.beams
        config.repetition_penalty = request.repetition_penalty
        config.logprobs = int(request.logprobs)
        if request.json_schema:
            config.structured_output_config = genai.StructuredOutputConfig(json_schema=request.json_schema)
        if request.temperature > 0:
            config.do_sample = True
            config.temperature = request.temperature
            config.top_p = request.top_p
            config.min_p = request.min_p
            config.rng_seed = request.seed
            if request.top_k:
                config.top_k = request.top_k
        return config

    def _create(self, kind: Any, **arguments: Any) -> Any:
        return kind(self._folder, self._tokenizer, **arguments)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """OpenVINO reads a vocabulary only to build grammars, and then it must be the one that decodes the outputs."""
        if not self._load_config.grammar_tokenizer:
            return genai.Tokenizer(self._folder)
        from openvino_tokenizers import convert_tokenizer
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self._load_config.grammar_tokenizer)
        models = convert_tokenizer(tokenizer, with_detokenizer=True)
        with tempfile.TemporaryDirectory() as folder:
            for model, name in zip(models, ("openvino_tokenizer.xml", "openvino_detokenizer.xml"), strict=True):
                openvino.save_model(model, Path(folder, name))
            return genai.Tokenizer(folder)

    @functools.cached_property
    def _products(self) -> list[str]:
        model = read_model(self._folder)
        return [node.get_friendly_name() for node in model.get_ops() if node.get_type_name() == "MatMul"]
