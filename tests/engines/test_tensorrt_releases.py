"""Which backend each release of TensorRT-LLM gets, and which of its errors are lasting."""

from pathlib import Path

import pytest

from prefect_evals.engines.tensorrt_llm import release
from prefect_evals.engines.tensorrt_llm.failures import explaining_conversion, explaining_refusals
from prefect_evals.engines.tensorrt_llm.options import TensorRtOptions
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.errors import EngineError, InputError
from prefect_evals.models.model import Model
from prefect_evals.spec import Generation


def backend_on(installed, is_prebuilt=False, **options):
    return release.choose_backend(TensorRtOptions(**options).model_dump(), installed, is_prebuilt=is_prebuilt)


@pytest.mark.parametrize(
    ("installed", "named", "chosen"),
    [
        ("1.2.1", None, "tensorrt"),
        ("1.2.1", "pytorch", "pytorch"),
        ("1.3.0rc26", None, "pytorch"),
        ("1.10.0", None, "pytorch"),
    ],
)
def test_the_backend_follows_the_release(installed, named, chosen):
    assert backend_on(installed, backend=named) == chosen


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"backend": "tensorrt"}, "Remove `backend`"),
        ({"quantization": "W8A16"}, "Remove `quantization`"),
        ({"cache_quantization": "FP8", "calibration": "texts"}, "Remove `cache_quantization`"),
        ({"is_prebuilt": True}, "Name the original model"),
    ],
)
def test_what_needs_an_engine_is_refused_after_1_2(options, remedy):
    with pytest.raises(EngineError, match=f"has 1.3.0. {remedy}.*install 1.2"):
        backend_on("1.3.0", **options)


def test_an_older_release_is_refused(monkeypatch):
    monkeypatch.setattr(release, "version", lambda package: "1.1.0")
    with pytest.raises(EngineError, match=r"1\.2 or later"):
        release.installed_release()


def test_pytorchs_limits_apply_where_the_release_chose_it():
    options = TensorRtOptions().as_described(EngineDescription({"backend": "pytorch"}))
    with pytest.raises(InputError, match="after `temperature`"):
        options.check_settings(Generation(temperature=0.5, logprobs=True), Model(Path(), None, ""))


def test_a_prebuilt_engine_may_name_its_backend():
    model = Model(Path(), None, "", prebuilt=TensorRtOptions.prebuilt_format)
    assert TensorRtOptions(backend="tensorrt").for_model(model).backend == "tensorrt"


def test_an_architecture_with_no_converter_is_sent_to_pytorch():
    with pytest.raises(EngineError, match=r"GptOss.*`backend: pytorch`"), explaining_refusals({"backend": "tensorrt"}):
        raise NotImplementedError("The given huggingface model architecture GptOss is not supported in TRT-LLM yet")


def test_a_converter_that_trips_is_not_tried_again():
    with pytest.raises(EngineError, match=r"KeyError.*`backend: pytorch`"), explaining_conversion():
        raise KeyError("model.layers.0.mlp.gate_proj.weight")


def test_an_architecture_that_a_worker_does_not_know_is_sent_to_another_engine():
    cause = ValueError("Unknown architecture for AutoModelForCausalLM: Lfm2ForCausalLM")
    with pytest.raises(EngineError, match=r"Lfm2.*`engine: vllm`"), explaining_refusals({"backend": "pytorch"}):
        raise RuntimeError("Executor worker returned error") from cause


def test_a_fault_of_the_device_stays_a_crash():
    with pytest.raises(RuntimeError), explaining_conversion(), explaining_refusals({"backend": "tensorrt"}):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
