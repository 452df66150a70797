"""Generation settings and engine options, as far as they are decided before an engine runs."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import questions, read_jsonl, rows_of, write_jsonl

from prefect_evals import InputError
from prefect_evals.engines import EngineDescription
from prefect_evals.engines.openvino.engine import resolved
from prefect_evals.engines.registry import ENGINES, OpenVinoOptions
from prefect_evals.engines.select import EngineInfo, choose_engine
from prefect_evals.engines.table import settings_table
from prefect_evals.engines.worker.protocol import LoadConfig
from prefect_evals.errors import EngineError
from prefect_evals.models.model import Model
from prefect_evals.spec import Generation


def test_the_docs_hold_the_generated_table():
    assert settings_table() in (Path(__file__).parents[2] / "docs/engines.md").read_text()


@pytest.mark.parametrize(
    ("generation", "message"),
    [
        ({"repeats": 3}, "would all be equal"),
        ({"min_p": 0.1}, "Set `temperature` too"),
        ({"min_tokens": 9, "max_tokens": 8}, "`min_tokens` is above"),
        ({"beams": 2, "temperature": 1}, "`beams` cannot be combined with `temperature`"),
        ({"stop_token_ids": [320]}, "names token 320, but the model has 320"),
        ({"logit_bias": {"999": 1}}, "names token 999"),
        ({"json_schema": {"type": "thing"}}, "not a valid JSON schema"),
        ({"json_schema": {"type": "object"}}, "transformers cannot honour `json_schema`. Remove it, or use openvino"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(project, generation, message):
    assert message in project.refusal(questions(1), generation=generation)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"name": "openvino"}, {"min_p": 0.1, "top_p": 0.5}),
        ({"name": "openvino", "device": "npu"}, {"logprobs": True}),
        ({"name": "vllm"}, {"temperature": 0.001}),
        ({"name": "tensorrt-llm"}, {"top_k": 1025}),
        ({"name": "tensorrt-llm"}, {"min_tokens": 1, "logprobs": True}),
        ({"name": "tensorrt-llm", "backend": "pytorch"}, {"temperature": 0.5, "logprobs": True}),
        ({"name": "triton", "url": "localhost:8001"}, {"repetition_penalty": 1.1, "logprobs": True}),
        ({"name": "openai", "url": "http://localhost/v1", "extra_body": {"temperature": None}}, {"temperature": 1}),
    ],
)
def test_limits_of_single_engines(options, settings):
    described = EngineInfo(ENGINES[options["name"]].model_validate(options), EngineDescription({}))
    with pytest.raises(InputError, match=next(iter(settings))):
        described.require_settings(Generation(**settings), Model(None, None, ""))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "openvino", "device": "NPU.9"}, "there is no device NPU.9. OpenVINO finds CPU"),
        ({"name": "openvino", "device": "NPU", "weights": "int8"}, "Remove `weights`"),
        ({"name": "openvino", "pipeline": "stateful", "batch_size": 2}, "Remove `batch_size`"),
        ({"name": "vllm", "args": {"max_lora_rank": 8}}, "use the candidate's `adapter`"),
    ],
)
def test_an_engine_option_that_cannot_be_honoured_is_refused(project, options, message):
    assert message in project.refusal(questions(1), candidate={"engine": options})


def test_an_npu_gets_symmetric_int4_and_shapes_from_the_requests():
    from prefect_evals.engines.openvino.pipeline import device_properties

    options = resolved(OpenVinoOptions(device="NPU").model_dump())
    assert options["pipeline"] == "stateful"
    assert options["weights"] == "int4"
    assert options["symmetric"] is True
    needs = LoadConfig(1100, 300, 1400, 0, 0, None, "")
    assert device_properties(options, needs) == {"MAX_PROMPT_LEN": 1280, "MIN_RESPONSE_LEN": 512}


def test_g2_each_repeat_has_its_own_seed_and_more_repeats_reuse_the_first(project):
    two = project.rows(questions(2), generation={"temperature": 1, "repeats": 2})
    summary = project.run(generation={"temperature": 1, "repeats": 3})
    rows = rows_of(summary)
    assert [row["repeat"] for row in rows] == [0, 1, 2] * 2
    assert len({row["output"] for row in rows}) == 6
    assert [row for row in rows if row["repeat"] < 2] == two
    assert summary["requests"] == {"generated": 2, "reused": 4, "failed": 0}


def test_logprobs_are_stored_and_reused(project):
    runs = [project.run(questions(1), generation={"logprobs": True}) for _ in range(2)]
    assert runs[0]["version"] == runs[1]["version"]
    assert runs[1]["requests"]["reused"] == 1
    assert rows_of(runs[1])[0]["logprobs"] == [-0.5] * 3


def test_generate_lists_repeats(project):
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "x"}] * 2)
    flags = ["--input", "in.jsonl", "--output", "out.jsonl", "--temperature", 1, "--repeats", 2, "--logprobs"]
    assert project.cli("generate", *project.engine_flags, *flags)[0] == 0
    first, second = read_jsonl(project.folder / "out.jsonl")
    assert len({*first["answer"], *second["answer"]}) == 4
    assert list(map(len, first["logprobs"])) == list(map(len, first["token_ids"]))


def test_timing_is_recorded_with_the_warm_up_apart(project):
    project.model(delay=0.1)
    (project.folder / "model/slow").write_text("0.5")
    summary = project.run(questions(3))
    (lane,) = summary["timing"]
    seconds = summary["seconds"]
    # Only lower bounds and sums, which hold on a machine of any speed.
    assert seconds["warm_up"] > 0.25
    assert seconds["generate"] > 0.25
    assert seconds["load"] > 0
    assert sum(lane["seconds"].values()) <= seconds["total"]
    assert lane["output_tokens"] == 9
    assert lane["tokens_per_second"] == pytest.approx(9 / seconds["generate"], abs=0.2)
    assert 0.1 <= lane["time_to_first_token"]["min"] < lane["time_to_first_token"]["max"]
    (record,) = project.store.glob("runs/*/*.json")
    assert json.loads(record.read_text())["timing"] == summary["timing"]


def test_fresh_generates_anew_and_stores_no_second_answer(project):
    project.run(questions(2))
    fresh = project.json("run", project.spec(questions(3)), "--fresh")
    assert fresh["requests"] == {"generated": 3, "reused": 0, "failed": 0}
    assert sum(pq.read_metadata(batch).num_rows for batch in project.store.glob("generations/*/*")) == 3
    assert project.run()["timing"] == []


@pytest.mark.parametrize(
    ("devices", "chosen"),
    [
        ({"openvino": "CPU", "transformers": "H100", "vllm": "H100"}, "vllm"),
        ({"openvino": "CPU", "transformers": "H100"}, "transformers"),
        ({"openvino": "CPU", "transformers": "cpu", "vllm": "cpu"}, "openvino"),
    ],
)
def test_the_default_engine(monkeypatch, devices, chosen):
    def describe(python, job, module, options, **arguments):
        if options["name"] not in devices:
            raise EngineError("not installed")
        return {"identity": {}, "slots": [] if devices[options["name"]].lower() == "cpu" else [[["cuda:0"], {}, {}]]}

    monkeypatch.setattr("prefect_evals.engines.select.run_job", describe)
    assert choose_engine(None, is_prebuilt=False).options.name == chosen
