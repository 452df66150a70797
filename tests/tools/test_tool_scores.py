"""The scorers of calls, and the Berkeley leaderboard's rules on our own rows and on its published ones."""

import itertools
import json

import pyarrow as pa
import pytest
import standard_data
from project import rows_of, summary_of, write_jsonl
from tooling import open_shop, step

from prefect_evals.dataset.joins import with_expected
from prefect_evals.errors import RowError
from prefect_evals.scoring.base import Case, Expected
from prefect_evals.scoring.registry import read_scorer
from prefect_evals.tools.calls.expected import wanted_in
from prefect_evals.tools.calls.schema import read_tool, tools_in

BFCL = {"name": "tool_arguments", "rules": "bfcl"}
TYPES = {"text": "string", "whole": "integer", "real": "float", "flag": "boolean", "box": "dict"}
PROPERTIES = {name: {"type": kind} for name, kind in TYPES.items()}
PROPERTIES["reals"] = {"type": "array", "items": {"type": "float"}}
FUNCTION = {"name": "f", "description": "", "parameters": {"type": "dict", "properties": PROPERTIES}}


def score(scorer, expected, *calls, tools=None):
    wanted = wanted_in({"calls": expected}, "calls", tools or [read_tool(FUNCTION), read_tool({"name": "g"})])
    steps = [{"calls": [{"name": name, "arguments": arguments}]} for name, arguments in calls]
    case = Case("", Expected(calls=json.dumps(wanted)), transcript=json.dumps({"steps": steps}))
    read_scorer(scorer).check_expected(case.expected)
    return read_scorer(scorer).score_row(case).value


@pytest.mark.parametrize(
    ("sets", "given", "exact", "bfcl"),
    [
        ({"text": ["New York", "NYC"]}, {"text": "NYC"}, 1, 1),
        ({"text": ["New York, NY"]}, {"text": "new york ny"}, 0, 1),
        ({"text": ["a"], "flag": ["", True]}, {"text": "a"}, 1, 1),
        ({"text": ["a"], "flag": [True]}, {"text": "a"}, 0, 0),
        ({"text": ["a"]}, {"text": "a", "flag": True}, 0, 0),
        ({"flag": [True]}, {"flag": 1}, 0, 0),
        ({"real": [2.0]}, {"real": 2}, 1, 1),
        ({"whole": [2]}, {"whole": 2.0}, 1, 0),
        ({"whole": [2]}, {"whole": "2"}, 0, 0),
        ({"reals": [[1.0, 2.5]]}, {"reals": [1, 2.5]}, 1, 0),
        ({"reals": [[1.0, 2.5]]}, {"reals": [2.5, 1.0]}, 0, 0),
        ({"box": [{"a": ["X", "y"], "b": ["", 1]}]}, {"box": {"a": "x"}}, 0, 1),
        ({"box": [{"a": ["x"], "b": [1]}]}, {"box": {"a": "x"}}, 0, 0),
    ],
)
def test_sets_of_accepted_values(sets, given, exact, bfcl):
    assert score("tool_arguments", [{"f": sets}], ("f", given)) == exact
    assert score(BFCL, [{"f": sets}], ("f", given)) == bfcl


def test_each_expected_call_needs_one_of_its_own_in_any_order():
    a, b = ("f", {"text": "a"}), ("f", {"text": "b"})
    expected = [{"f": {"text": ["a", "b"]}}, {"name": "f", "arguments": '{"text": "a"}'}]
    assert [score("tool_arguments", expected, *calls) for calls in ([a, b], [b, b], [a], [a, b, b])] == [1, 0, 0, 0]
    assert score({"name": "tool_arguments", "allow_extra": True}, expected, b, ("g", {}), a) == 1
    assert [score("tool_name", "f", *calls) for calls in ([b], [("g", {})], [])] == [1, 0, 0]
    assert [score("tool_name", [], *calls) for calls in ([], [a])] == [1, 0]


def test_the_nulls_that_parquet_adds_change_no_score():
    for first, second in (
        ({"name": "f", "arguments": {"text": "a"}}, {"name": "f", "arguments": {"whole": 1}}),
        ({"f": {"text": ["a"]}}, {"g": {"whole": [1]}}),
    ):
        padded = pa.array([first, second]).to_pylist()[0]
        assert padded != first
        assert score("tool_arguments", padded, ("f", {"text": "a"})) == 1


@pytest.mark.parametrize("expected", [{"name": "f", "arguments": {"whole": "1"}}, {"f": {"reals": [1.0, 2.0]}}])
def test_an_expected_call_must_fit_its_schema(expected):
    with pytest.raises(RowError, match="does not fit its schema"):
        score("tool_arguments", expected)


def test_the_built_ins_read_the_leaderboards_files(project):
    replies = {"<right>": step("f", text="new-york"), "<value>": step("f", text="Oslo"), "<type>": step("f", text=1)}
    replies |= {"<name>": step("h"), "<words>": "No."}
    open_shop(project, replies)
    (project.folder / "possible_answer").mkdir()
    rows = [{"id": cue, "question": [[{"role": "user", "content": cue}]], "function": [FUNCTION]} for cue in replies]
    answers = [{"id": cue, "ground_truth": [{"f": {"text": ["New York"]}}]} for cue in replies]
    write_jsonl(project.folder / "own.json", rows)
    write_jsonl(project.folder / "possible_answer/own.json", answers[::-1])
    benchmarks = {name: {"use": name, "data": "own.json"} for name in ("bfcl_simple", "bfcl_multiple")}
    found = rows_of(summary_of(project.spec(top={"benchmarks": benchmarks})))
    scores = [[row["scores"][name] for name in ("accuracy", "tool_name", "tool_format")] for row in found]
    assert scores == [[1, 1, 1], [0, 1, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0]] * 2


def spellings(accepted):
    """Every value that an accepted one stands for."""
    if isinstance(accepted, list):
        return [list(items) for items in itertools.product(*map(spellings, accepted))]
    if not isinstance(accepted, dict):
        return [accepted]
    sets = {name: given if isinstance(given, list) else [given] for name, given in accepted.items()}
    choices = [[spelling for option in sets[name] for spelling in spellings(option)] for name in sets]
    return [
        {name: value for name, value in zip(sets, values, strict=True) if value != ""}
        for values in itertools.product(*choices)
    ]


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, dict):
        return value | {"zzz": 1}
    return [*value, "zzz"] if isinstance(value, list) else "zzz" if value is None else value + type(value)(98765)


@pytest.mark.skipif(not standard_data.SHARED.exists(), reason="there is no shared/data beside this checkout")
@pytest.mark.parametrize("name", ["simple_python", "multiple"])
def test_the_published_rows(name):
    file = standard_data.SHARED / f"bfcl/BFCL_v4_{name}.json"
    right, wrong = [], []
    for _, record in with_expected(str(file), "possible_answer", "id", "ground_truth"):
        record = json.loads(json.dumps(record))
        tools, (truth,) = tools_in(record, "function"), record["ground_truth"]
        ((function, sets),) = truth.items()
        required = next(tool for tool in tools if tool.name == function).parameters.get("required", [])
        # Two rows accept the absence of an argument that their schema requires.
        accepted = [arguments for arguments in spellings(sets) if set(required) <= arguments.keys()]
        fullest = max(accepted, key=len)
        faulty = [fullest | {"zzz": 1}, *({key: fullest[key] for key in fullest.keys() - {name}} for name in required)]
        for key, value in fullest.items():
            changes = (another(value), [value] if isinstance(value, str) else json.dumps(value))
            faulty += [fullest | {key: change} for change in changes if change not in sets[key]]
        for found, calls in (
            (right, [(function, arguments) for arguments in accepted]),
            (wrong, [(f"{function}s", fullest), *((function, arguments) for arguments in faulty)]),
        ):
            found += [(score(BFCL, [truth], call, tools=tools), record["id"], call) for call in calls]
    print(f"{name}: {len(right)} accepted calls, and {len(wrong)} wrong ones")
    assert len(right) > 200
    assert [result for result in right if result[0] != 1] == []
    assert [result for result in wrong if result[0] != 0] == []
