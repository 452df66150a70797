"""What TensorRT-LLM and vLLM would get wrong on a GPU, and so is refused or avoided. No engine runs here."""

import json
import sys
from pathlib import Path

import pytest
import tensorrt_standin
from project import CONFIG
from pydantic import ValidationError

from prefect_evals import InputError
from prefect_evals.engines.registry import TensorRtOptions
from prefect_evals.engines.tensorrt_llm import engine as tensorrt_llm_engine
from prefect_evals.engines.tensorrt_llm.adapter_checks import layers_by_convention
from prefect_evals.engines.tensorrt_llm.prebuilt import require_same_platform
from prefect_evals.engines.vllm import engine as vllm_engine
from prefect_evals.engines.vllm.limits import require_room
from prefect_evals.engines.worker.protocol import LoadConfig, Request
from prefect_evals.errors import EngineError, RowError
from prefect_evals.models.model import Model

LOAD_CONFIG = LoadConfig(4, 4, 8, adapters=1, rank=4, grammar_tokenizer=None, compiled="", modules=("q_proj",))


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a runner around a library that only notes how it is called."""

    class Library:
        def generate_async(self, ids, parameters, lora_request, streaming):
            raise ValueError(f"streaming={streaming}")

    def opened(options, folder, arguments, reuses_blocks):
        library = Library()
        library.arguments = arguments
        return library

    def load(config, load_config=LOAD_CONFIG, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        described = TensorRtOptions(**options).model_dump() | {"identity": {"backend": options["backend"]}}
        return tensorrt_llm_engine.load(described, str(tmp_path), load_config)

    for name in ("tensorrt_llm", "tensorrt_llm.llmapi", "tensorrt_llm.lora_helper"):
        monkeypatch.setitem(sys.modules, name, tensorrt_standin)
    monkeypatch.setattr(tensorrt_llm_engine, "_open", opened)
    monkeypatch.setattr(tensorrt_llm_engine, "require_every_tensor", lambda folder: None)
    monkeypatch.setattr(
        tensorrt_llm_engine, "_for_a_compiled_engine", lambda folder, load_config: {"max_batch_size": 1}
    )
    yield load
    sys.modules.pop("prefect_evals.engines.tensorrt_llm.runner", None)


def test_the_pytorch_backend_runs_adapters_without_cuda_graphs(load):
    assert load({"dtype": "float16"}, backend="pytorch", dtype="float16")._llm.arguments["cuda_graph_config"] is None
    assert "cuda_graph_config" not in load({}, LOAD_CONFIG._replace(adapters=0), backend="pytorch")._llm.arguments


def test_what_the_pytorch_backend_would_override_is_refused(load):
    with pytest.raises(EngineError, match="would ignore `dtype: float32`"):
        load({"torch_dtype": "bfloat16"}, backend="pytorch", dtype="float32")
    with pytest.raises(EngineError, match="auto_map"):
        load({"auto_map": {"AutoConfig": "own.Config"}}, backend="pytorch")


@pytest.mark.parametrize(
    ("backend", "logprobs", "streams"), [("tensorrt", True, False), ("tensorrt", False, True), ("pytorch", True, True)]
)
def test_a_compiled_engine_streams_no_logprobs(load, backend, logprobs, streams):
    runner = load({}, backend=backend)
    with pytest.raises(RowError, match=f"streaming={streams}"):
        runner.wait_for(runner.generate(Request("key", [1], 4, logprobs=logprobs), None, print))


def test_a_damaged_record_of_a_builds_gpu_is_refused(tmp_path):
    (tmp_path / "built_for.json").write_text("{")
    with pytest.raises(InputError, match=r"built_for\.json is not a JSON object"):
        require_same_platform(Model(tmp_path, None, ""), {"versions": {}})


def test_the_pytorch_backend_adapts_only_llamas_mlp():
    def fit(model_type, layer, backend="pytorch"):
        model = Model(Path(), None, "", config={"model_type": model_type})
        TensorRtOptions(backend=backend).fit_adapter(
            [f"model.layers.0.{layer}"], 4, layers_by_convention(CONFIG), model
        )

    fit("llama", "mlp.up_proj")
    fit("mistral", "self_attn.q_proj")
    fit("mistral", "mlp.up_proj", "tensorrt")
    with pytest.raises(InputError, match=r"this is mistral\. Set `merge: true`"):
        fit("mistral", "mlp.up_proj")


def test_only_modelopt_calibrates_from_a_folder():
    for weights, cache in [("nvfp4", None), ("W4A16_AWQ", "INT8"), (None, "FP8")]:
        TensorRtOptions(quantization=weights, cache_quantization=cache, calibration="texts")
    for weights, cache in [("W8A8_SQ_PER_TENSOR_PLUGIN", None), ("W8A16", "FP8"), (None, "INT8")]:
        with pytest.raises(ValidationError, match="cannot calibrate"):
            TensorRtOptions(quantization=weights, cache_quantization=cache, calibration="texts")


def test_what_vllm_has_no_room_for(monkeypatch):
    require_room(Request("key", [1], 4, bad_words=[[1] * 8] * 128, logit_bias=[(1, 1.0)] * 1024))
    for settings in ({"bad_words": [[1]] * 129}, {"bad_words": [[1] * 1025]}, {"logit_bias": [(1, 1.0)] * 1025}):
        with pytest.raises(RowError, match="List fewer"):
            require_room(Request("key", [1], 4, **settings))
    monkeypatch.setenv("VLLM_MAX_NUM_BAD_WORDS", "129")
    require_room(Request("key", [1], 4, bad_words=[[1]] * 129))
    monkeypatch.setattr(vllm_engine, "_versions", lambda: {"vllm": "0.32.0"})
    with pytest.raises(EngineError, match="16 bits only"):
        vllm_engine.load({"dtype": "float32"}, "model", LOAD_CONFIG)
