"""Functions that are async, give several numbers or are passed themselves; `value`; and the confusion matrix."""

import asyncio
import functools
import json
import pickle

import numpy as np
import pytest
from prefect.utilities.collections import visit_collection
from project import rows_of, summary_of, write_jsonl
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from prefect_evals.errors import InputError
from prefect_evals.flows.evaluation import evaluate
from prefect_evals.scoring.function_source import keys_returned
from prefect_evals.scoring.registry import read_scorer
from prefect_evals.spec import load_spec

RECORDS = [{"said": said, "a": "ok", "stars": stars} for said, stars in [("ok", 5), ("no way", "2.5"), ("ok!", None)]]


def spec_with(project, *scorers, records=RECORDS, **top):
    data = write_jsonl(project.folder / "data.jsonl", records)
    benchmark = {"data": str(data), "target": "{{ a }}", "scorers": list(scorers)}
    return {"name": "demo", "candidates": {"old": {"column": "said"}}, "benchmarks": {"quiz": benchmark}} | top


def scores_with(project, *scorers, **keys):
    return [row["scores"] for row in rows_of(summary_of(spec_with(project, *scorers, **keys), project.store))]


def built_up(output, target):
    scores = {"a": 1}
    scores["b"] = 2
    return scores


def spelled(output, target):
    def helper():
        return {"inner": 1}

    if not output:
        return None
    scores = dict(a=helper())  # noqa: C408
    scores["b"] = 2
    return scores


def updated(output, target):
    scores = {"a": 1}
    scores.update(json.loads(output))
    return scores


def computed(output, target):
    return {name: len(output) for name in ("a", "b")}


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (spelled, ["a", "b"]),
        (built_up, ["a", "b"]),
        (lambda output, target: {"a": 1} if output else None, ["a"]),
        (updated, []),
        (computed, []),
    ],
)
def test_the_names_of_its_numbers_are_read_only_where_they_are_certain(function, keys):
    assert keys_returned(function) == keys


def test_several_numbers_cost_one_call(project):
    calls = []

    def shape(output, target):
        calls.append(output)
        return {"right": output == target, "words": len(output.split())}

    assert scores_with(project, shape)[:2] == [{"right": 1, "words": 1}, {"right": 0, "words": 2}]
    assert calls == ["ok", "no way", "ok!"]


def test_a_gate_can_name_one_of_several_numbers(project):
    (project.folder / "checks.py").write_text("async def both(output, target):\n    return {'a': 1, 'b': 0}\n")
    scorer = {"name": "checks:both", "metric": "qa", "folder": str(project.folder)}
    summary = summary_of(
        spec_with(project, scorer, gate={"floors": {"quiz.qa_b": 0.5}, "rule": "observed"}), project.store
    )
    assert [metric["metric"] for metric in summary["metrics"]] == ["qa_a", "qa_b"]
    assert summary["gate"]["verdict"] == "fail"


def test_names_that_are_computed_must_be_listed(project):
    assert (
        "Set `returns: ['a', 'b']`" in summary_of(spec_with(project, computed), project.store)["rows"][0]["first_error"]
    )
    assert scores_with(project, {"name": computed, "returns": ["a", "b"]})[0] == {"a": 2, "b": 2}


def test_two_scorers_cannot_share_the_name_of_a_number(project):
    with pytest.raises(InputError, match="two scorers report the metric 'a'"):
        scores_with(project, spelled, built_up)


def test_async_calls_overlap_on_one_loop_up_to_the_concurrency(project):
    barrier, running, most = asyncio.Barrier(3), set(), []

    async def meets(output, target):
        running.add(output)
        most.append(len(running))
        await barrier.wait()
        running.remove(output)
        return 1

    records = [{"said": str(index), "a": "ok"} for index in range(6)]
    scores = scores_with(project, {"name": meets, "concurrency": 3}, records=records, scorer_timeout=20)
    assert scores == [{"meets": 1}] * 6
    assert max(most) == 3


def test_an_async_call_that_hangs_or_exits_fails_only_its_row(project):
    async def moody(output, target):
        if output == "ok":
            await asyncio.Event().wait()
        if output == "no way":
            raise SystemExit(3)
        return 1

    spec = spec_with(project, {"name": moody, "concurrency": 1}, scorer_timeout=0.5)
    hung, exited, last = rows_of(summary_of(spec, project.store))
    assert "did not end in 0.5 seconds" in hung["error"]
    assert "exited with status 3" in exited["error"]
    assert last["scores"] == {"moody": 1}


def test_a_lambda_scores_here_while_workers_plan(project, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_WORKERS", "1")
    monkeypatch.setattr("prefect_evals.utils.workers._START_SECONDS", 0)
    assert scores_with(project, lambda output, target: target in output) == [{"lambda": score} for score in (1, 0, 1)]


def test_a_function_itself_is_not_sent_to_workers():
    assert pickle.loads(pickle.dumps(read_scorer(lambda output, target: 1))).function is None


def test_what_a_partial_holds_is_part_of_its_code():
    def longer(output, target, than):
        return len(output) > than

    first, second = (read_scorer(functools.partial(longer, than=than)) for than in (1, 2))
    assert first.code != second.code


@pytest.mark.parametrize("form", [dict, load_spec])
def test_a_function_itself_is_refused_once_its_spec_has_travelled(project, form):
    travelled = evaluate.serialize_parameters({"spec": form(spec_with(project, spelled))})["spec"]
    with pytest.raises(InputError, match="cannot travel in a spec"):
        load_spec(json.loads(json.dumps(travelled)))


def test_prefect_can_walk_a_spec_that_holds_a_function(project):
    walked = visit_collection(load_spec(spec_with(project, spelled)), lambda value: value, return_data=True)
    assert walked.benchmarks["quiz"].scorers[0].function is spelled


def test_value_reads_a_column(project):
    scores = scores_with(project, {"name": "value", "column": "stars", "range": [1, 5]})
    assert scores == [{"value": 5}, {"value": 2.5}, {"value": 1}]


def test_value_reads_each_candidates_own_answer(project):
    records = [{"said": said, "a": "-"} for said in (0.25, True, "high")]
    first, second, third = rows_of(summary_of(spec_with(project, "value", records=records), project.store))
    assert [first["scores"], second["scores"]] == [{"value": 0.25}, {"value": 1}]
    assert "'high' is no finite number" in third["error"]


def test_value_refuses_a_column_that_is_not_there(project):
    with pytest.raises(InputError, match="Did you mean 'stars'"):
        scores_with(project, {"name": "value", "column": "star"})


def test_the_figures_of_labels_are_scikit_learns(project):
    generator, names = np.random.default_rng(0), ["a b", "c", "d"]
    wanted, said = generator.choice(names, 90).tolist(), generator.choice([*names, "x", "y"], 90).tolist()
    records = [{"a": label, "said": answer} for label, answer in zip(wanted, said, strict=True)]
    (metric,) = summary_of(spec_with(project, "macro_f1", records=records), project.store)["metrics"]
    figures = [[label[key] for label in metric["labels"]] for key in ("precision", "recall", "f1", "n")]
    cells = {(cell["label"], cell["predicted"]): cell["n"] for cell in metric["confusion"]}
    table = [[cells.get((label, answer), 0) for answer in [*names, None]] for label in names]
    merged = [answer if answer in names else "x" for answer in said]
    assert np.allclose(figures, precision_recall_fscore_support(wanted, said, labels=names))
    assert table == confusion_matrix(wanted, merged, labels=[*names, "x"])[:3].tolist()
