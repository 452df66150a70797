"""The spec's JSON Schema takes what the loader takes, and no typo."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from prefect_evals import InputError
from prefect_evals.cli import main
from prefect_evals.spec import validate
from prefect_evals.spec.json_schema import SCHEMA_FILE, schema_text

VALIDATOR = Draft7Validator(json.loads(SCHEMA_FILE.read_text()))
ASKED = "data: d.csv, target: '{{ a }}'"


def read(source):
    return json.loads(json.dumps(YAML(typ="safe").load(source), default=str))


def spec(candidate="", benchmark=ASKED, top=""):
    return read(f"name: n\ncandidates: {{c: {{model: a/b, {candidate}}}}}\nbenchmarks: {{b: {{{benchmark}}}}}\n{top}")


def test_the_shipped_file_is_current(capsys):
    Draft7Validator.check_schema(VALIDATOR.schema)
    assert main(["schema"]) == 0
    assert json.loads(capsys.readouterr().out) == VALIDATOR.schema, f"Run: prefect-evals schema > {SCHEMA_FILE}"


def test_the_examples_and_the_built_ins_are_valid():
    examples = [read(path) for path in Path(__file__).parents[2].glob("examples/**/*.yaml")]
    specs = [example for example in examples if "benchmarks" in example]
    built_ins = [spec() | {"benchmarks": {"b": read(path)}} for path in SCHEMA_FILE.parent.glob("builtins/*.yaml")]
    assert specs
    assert built_ins
    for content in specs + built_ins:
        VALIDATOR.validate(content)


def test_an_installed_scorer_can_be_named():
    content = spec(benchmark=f"{ASKED}, scorers: [ours, {{name: ours, options: {{a: 1}}}}]")
    assert Draft7Validator(json.loads(schema_text(["ours"]))).is_valid(content)


@pytest.mark.parametrize(
    "content",
    [
        spec("engine: vllm, adapter: a/c, reasoning: false, ray: true, date: 2025-01-01"),
        spec("engine: {name: openai, url: 'http://localhost/v1'}, reasoning: {start: a, end: b}, ray: {gpus: 0}"),
        spec("engine: {name: tensorrt-llm, cache_quantization: fp8, calibration: c}, adapter: {path: p, scale: 2}"),
        spec("generation: {stop: x, bad_words: [a], logit_bias: {5: -1}}", "data: {hub: a/b}, candidates: c"),
        spec(benchmark=f"{ASKED}, scorers: exact, version: 2, sheet: 2024, shots: {{data: s.csv, count: 1}}"),
        spec(benchmark=f"{ASKED}, scorers: {{name: pass_at_k, of: {{name: exact, remove: x}}}}"),
        spec(benchmark=f"{ASKED}, scorers: ['m:f', {{name: 'm:g', options: {{a: 1}}}}, {{name: majority, of: 'm:f'}}]"),
        spec(benchmark=f"{ASKED}, scorers: [{{name: json, schema: {{type: object}}, fields: a}}]"),
        spec(benchmark=f"{ASKED}, scorers: [{{name: judge, candidate: c, rubric: r, scale: [0, 3]}}]"),
        spec(benchmark="data: d.csv, choices: [a, b], target_index: 0"),
        spec(benchmark="data: d.csv, document: '{{ t }}', scorers: [bits_per_byte]"),
        spec(benchmark="use: gsm8k, shots: 5, data: {split: train}"),
        spec(benchmark="use: 'lm-eval:piqa', shots: 0"),
        spec(benchmark="use: mmlu, shots: {pick: random}"),
        *(spec(benchmark=f"data: d.csv, tools: {tools}") for tools in ("'m:f'", "['m:f']", "{functions: 'm:f'}")),
        spec(top="gate: {baseline: c, max_drop: {exact: 0.1}, candidates: c}\ndrift: {reference: c}"),
    ],
)
def test_a_shorthand_is_valid(content):
    validate(content)
    VALIDATOR.validate(content)


@pytest.mark.parametrize(
    "content",
    [
        *map(
            spec, ["modle: a", "engine: vlm", "engine: openai", "engine: {name: vllm, weights: int4}", "ray: {gpu: 1}"]
        ),
        *(
            spec(benchmark=f"{ASKED}, {keys}")
            for keys in (
                *("scorers: exakt", "scorers: [{name: exact, ignorecase: true}]", "scorers: [{name: 'm:f', k: 1}]"),
                *("scorers: {name: majority, of: exakt}", "generation: {max_token: 1}", "tools: {function: 'm:f'}"),
                *("shots: 5", "shots: {data: s.csv}", "use: gsm9k"),
            )
        ),
        spec(benchmark="data: {split: test}"),
        spec(top="gates: {}"),
    ],
)
def test_a_typo_is_not(content):
    with pytest.raises(InputError):
        validate(content)
    assert not VALIDATOR.is_valid(content)
