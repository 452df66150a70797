"""Which engine gets a model, what is refused before its download, and what its keys and its manifest say."""

import json
from pathlib import Path

import pytest
import tiny
from conformance import outputs, run_cases
from project import CONFIG, questions

from prefect_evals.engines.openvino import engine as openvino
from prefect_evals.engines.registry import OpenVinoOptions, TransformersOptions, VllmOptions
from prefect_evals.engines.transformers import engine as transformers
from prefect_evals.engines.vllm import engine as vllm
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.engines.worker.support import Unsupported
from prefect_evals.engines.worker.traits import traits_of
from prefect_evals.planning.resolve import resolve_models
from prefect_evals.spec import Candidate

FACTORS = {"short_factor": [1.0, 1.0], "long_factor": [4.0, 4.0]}
LONGROPE = {"original_max_position_embeddings": 512, "rope_scaling": {"type": "longrope"} | FACTORS}
OWN_CODE = {"model_type": "ours", "auto_map": {"AutoConfig": "ours.Config", "AutoModelForCausalLM": "ours.Model"}}


def configure(project, **changes):
    (project.folder / "model/config.json").write_text(json.dumps(CONFIG | changes))
    return project.folder / "model"


def resolved(project, **keys):
    return resolve_models({"it": Candidate(model=str(project.folder / "model"), **keys)})["it"]


@pytest.mark.engines
@pytest.mark.parametrize(
    ("engine", "changes", "message"),
    [
        ("openvino", {"model_type": "deepseek_v3"}, "does not run `deepseek_v3` models. It runs on transformers."),
        ("openvino", {"attn_logit_softcapping": 50}, "would drop the cap on the model's attention scores. It runs on"),
        ("transformers", {"quantization_config": {"quant_method": "modelopt"}}, "It may run on vllm"),
        ("transformers", {"quantization_config": {"quant_method": "novel"}}, "quantised with novel"),
        ("transformers", {"quantization_config": {"quant_method": "gptq"}}, "Install gptqmodel"),
        ("transformers", OWN_CODE, "set `trust_remote_code: true`"),
        (None, {"model_type": "novel"}, "no engine can run this model"),
    ],
)
def test_a_model_is_refused_before_its_weights_are_downloaded(project, hub_models, engine, changes, message):
    hub_models.push("team/model", configure(project, **changes))
    assert message in project.refusal(questions(1), candidate={"model": "team/model", "engine": engine})
    assert "config.json" in hub_models.downloads()
    assert "model.safetensors" not in hub_models.downloads()


@pytest.mark.parametrize(
    ("changes", "context", "chosen"),
    [
        ({}, None, ("openvino", 2048)),
        ({"attn_logit_softcapping": 50}, None, ("transformers", 2048)),
        (LONGROPE, None, ("openvino", 512)),
        (LONGROPE, 1024, ("transformers", 1024)),
    ],
)
def test_with_no_engine_named_one_that_can_run_it_is_chosen(project, changes, context, chosen):
    configure(project, **changes)
    model = resolved(project, context=context)
    assert (model.engine.options.name, model.model.context) == chosen


@pytest.mark.parametrize(
    ("content", "message"),
    [("\ufeff{}", "byte order mark"), ('{"quantization_config": "fp8"}', "`quantization_config` is not an object")],
)
def test_a_config_that_transformers_cannot_read_is_named(project, content, message):
    (project.folder / "model/config.json").write_text(content, encoding="utf-8")
    assert message in project.refusal(questions(1))


def test_a_gguf_file_is_pointed_to_its_server(project):
    (project.folder / "tiny.gguf").touch()
    assert "llama-server" in project.refusal(questions(1), candidate={"model": "./tiny.gguf"})


def identity_on(engine, options, device, changes, context=None, adapter=None):
    described = EngineDescription({"device": device, "dtype": "float32"})
    traits = traits_of(CONFIG | changes, (), context, adapter)
    return engine.describe_for_model(described, options.for_worker(), traits).identity


def test_only_models_whose_outputs_were_wrong_get_new_keys():
    options, plain = TransformersOptions(device="cpu"), {"device": "cpu", "dtype": "float32"}

    def in_keys(changes):
        return options.identity_in_keys(identity_on(transformers, options, "cpu", changes), is_merged=False)

    for changes in ({}, {"sliding_window": 8}, {"quantization_config": {"quant_method": "fp8"}}):
        assert in_keys(changes) == plain
    for changes in ({"attn_logit_softcapping": 50}, {"model_type": "mamba"}, LONGROPE):
        assert in_keys(changes) != plain


def test_on_a_gpu_the_dtype_is_the_checkpoints_and_only_a_merge_gets_a_new_key():
    options = TransformersOptions()
    identity = identity_on(transformers, options, "H100", {"text_config": {"torch_dtype": "bfloat16"}})
    assert identity["dtype"] == "bfloat16"
    assert options.identity_in_keys(identity, is_merged=False)["dtype"] == "auto"
    assert options.identity_in_keys(identity, is_merged=True)["dtype"] == "bfloat16"


def test_the_manifest_says_what_ran_where_the_key_says_auto(project, monkeypatch):
    monkeypatch.setenv("STANDIN_GPUS", "H100")
    summary = project.run(questions(1), candidate={"engine": project.engine})
    assert '"auto"' not in Path(summary["uri"], "manifest.json").read_text()
    assert resolved(project, engine=project.engine).identity_in_keys["engine"]["dtype"] == "auto"


def test_on_vllm_the_context_and_not_the_run_decides_longrope():
    sides = [identity_on(vllm, VllmOptions(), "cpu", LONGROPE, context)["longrope"] for context in (None, 512, 513)]
    assert sides == ["long", "short", "long"]


@pytest.mark.parametrize(
    ("changes", "adapter", "message"),
    [({"num_experts": 8}, "applied", "Set `merge: true`"), ({"model_type": "mamba"}, None, "no kernel")],
)
def test_what_vllms_cpu_build_would_crash_on(changes, adapter, message):
    with pytest.raises(Unsupported, match=message):
        identity_on(vllm, VllmOptions(), "cpu", changes, adapter=adapter)


@pytest.mark.parametrize(
    ("changes", "has_bfloat16", "dtype"),
    [({}, True, "bfloat16"), ({}, False, "float16"), ({"model_type": "gemma2"}, False, "float32")],
)
def test_on_a_gpu_vllm_gets_the_dtype_that_it_would_choose(monkeypatch, changes, has_bfloat16, dtype):
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda including_emulation: has_bfloat16)
    assert identity_on(vllm, VllmOptions(), "T4", changes)["dtype"] == dtype


def test_vllm_counts_every_kind_of_parallelism(monkeypatch):
    monkeypatch.setattr(vllm, "_versions", lambda: {"vllm": "0.36.0"})
    monkeypatch.setattr(vllm, "_refuse_unknown", lambda args: None)
    monkeypatch.setattr(vllm, "gpu_count", lambda: 4)
    monkeypatch.setattr(vllm, "gpu_names", lambda: ["H100"] * 4)
    options = VllmOptions(tensor_parallel=2, args={"pipeline_parallel_size": 2})
    (slot,) = vllm.describe(options.for_worker(), False).slots
    assert len(slot.devices) == 4


def test_openvinos_group_size_and_properties_are_in_its_keys_once_set():
    def identity(**options):
        return openvino.describe(OpenVinoOptions(weights="int4", **options).for_worker(), False).identity

    assert identity(group_size=128) == identity()
    assert identity(group_size=-1)["export"]["group_size"] == -1
    assert identity(properties={"INFERENCE_NUM_THREADS": 1}) != identity()
    assert OpenVinoOptions(device="NPU").default_context(traits_of(CONFIG, (), None)) == 4096


@pytest.mark.engines
def test_openvino_quantises_by_channel_and_gets_its_properties(tmp_path):
    model = tiny.save_random_llama(tmp_path / "model", hidden_size=256, num_hidden_layers=1)
    engine = {"name": "openvino", "weights": "int4", "group_size": -1, "properties": {"NO_SUCH_THING": 1}}
    (row,) = run_cases(tmp_path, {"model": model, "engine": engine}, {"one": (["hi"], {"max_tokens": 1})})["one"]
    assert "OpenVINO refuses the property NO_SUCH_THING" in row["error"]
    (export,) = tmp_path.glob("store/builds/**/openvino_model.xml")
    assert 'element_type="u4" shape="256, 256"' in export.read_text()


OUR_MODEL = """
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "ours"

class Model(LlamaForCausalLM):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(self.favour)

    def favour(self, layer, inputs, logits):
        logits[..., FAVOURITE] += 1000
"""


@pytest.mark.engines
def test_trusted_code_is_fetched_and_run_and_is_part_of_the_key(tmp_path, hub_models, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    model = tiny.save_random_llama(tmp_path / "model")
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | OWN_CODE))
    candidate = {"model": "team/ours", "engine": {"name": "transformers", "trust_remote_code": True}}
    for letter in "xy":
        (model / "ours.py").write_text(OUR_MODEL.replace("FAVOURITE", str(tiny.byte_tokenizer().token_to_id(letter))))
        hub_models.push("team/ours", model)
        assert outputs(run_cases(tmp_path, candidate, {"one": (["hi"], {"max_tokens": 2})})["one"]) == [letter * 2]


def test_trusted_code_in_another_repository_is_refused(project):
    configure(project, auto_map={"AutoConfig": "team/other--ours.Config"})
    engine = project.engine | {"trust_remote_code": True}
    assert "is in another repository" in project.refusal(questions(1), candidate={"engine": engine})
