"""`compare`."""

import math
import random

import pytest
import sacrebleu
from deciding import answers, publish, version_of
from project import questions
from scipy import stats

PAIR = ("compare", "demo:old", "demo:new")


def test_right_or_wrong_scores_in_any_order(project):
    records = answers(200, broken=12, fixed=3)
    publish(project, records)
    (found,) = project.json(*PAIR)["comparisons"]
    assert found["baseline_value"] == pytest.approx(0.8)
    assert found["value"] == pytest.approx(0.755)
    assert found["difference"] == pytest.approx(-0.045)
    assert found["p_value"] == pytest.approx(stats.binomtest(3, 15).pvalue)
    assert -0.095 < found["low"] < -0.08
    assert -0.01 < found["high"] < 0
    assert found["fixed_ids"] == ["s197", "s198", "s199"]
    assert set(found["broken_ids"]) == {f"s{n}" for n in range(12)}
    assert "quiz, exact, fixed: s197, s198, s199" in project.cli(*PAIR)[1]
    (back,) = project.json("compare", "demo:new", "demo:old")["comparisons"]
    assert back["low"] == pytest.approx(-found["high"])
    assert back["high"] == pytest.approx(-found["low"])
    assert back["fixed"] == pytest.approx(12)
    random.Random(0).shuffle(records)
    publish(project, records)
    assert project.json(*PAIR)["comparisons"] == [found]


def test_between_versions_all_that_cannot_pair_is_named(project):
    records = answers(20, broken=1)
    first = version_of(project, records)
    records = [record | {"note": "new", "old": "edited"} for record in [*records[:3], *records[5:]]]
    records[1]["q"], records[2]["a"] = "another question", "no"
    second = version_of(project, [*records, records[0] | {"id": "extra"}])
    found = project.json("compare", f"{first}:old", f"{second}:new")
    (samples,), (metric,) = found["samples"], found["comparisons"]
    unpaired = [samples[key] for key in ("only_baseline", "only_candidate", "changed")]
    assert unpaired == [["s3", "s4"], ["extra"], ["s1", "s2"]]
    assert metric["n"] == 16
    assert metric["broken_ids"] == ["s0"]
    assert "left out 2 samples that only the baseline has: s3, s4" in found["notices"][0]


def test_with_no_prompt_any_field_but_the_answers_is_content(project):
    records = answers(4)
    first = version_of(project, records, prompt=None)
    records[0]["q"], records[1]["new"] = "another question", "no"
    found = project.json("compare", f"{first}:new", version_of(project, records, prompt=None) + ":new")
    assert found["samples"][0]["changed"] == ["s0"]
    assert found["comparisons"][0]["broken_ids"] == ["s1"]


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        ({}, {"scorers": [{"name": "exact", "ignore_case": True}]}, "the scorer changed"),
        ({}, {"scorers": ["contains"]}, "the baseline has no such metric"),
        ({"id": None, "prompt": None}, {"id": None, "prompt": None}, "known by position only"),
        ({"scorers": ["own:score"]}, {"scorers": ["own:score"]}, "the same answer to sample"),
    ],
)
def test_what_cannot_be_compared_gives_no_number(project, before, after, problem):
    (project.folder / "own.py").write_text(
        scorer := "def score(output, target): return BEST * (output == target)\nBEST = 1"
    )
    first = version_of(project, answers(5), **before)
    (project.folder / "own.py").write_text(f"{scorer} / 2")
    found = project.json("compare", f"{first}:old", version_of(project, answers(6), **after) + ":new")
    assert found["comparisons"][0]["difference"] is None
    assert problem in " ".join(found["notices"])


def test_copies_within_a_cluster_add_no_certainty(project):
    records = answers(40, broken=6, fixed=1)
    publish(project, records)
    (alone,) = project.json(*PAIR)["comparisons"]
    publish(
        project, [record | {"id": f"{record['id']}-{copy}"} for record in records for copy in range(5)], cluster="q"
    )
    (copied,) = project.json(*PAIR)["comparisons"]
    for key in ("difference", "low", "high", "p_value"):
        assert copied[key] == pytest.approx(alone[key])


def test_repeats_add_no_certainty(project):
    project.model("worse", replies={"question 1": "no"})
    candidates = {name: {"model": name, "engine": project.engine} for name in ("model", "worse")}
    generation = {"temperature": 1, "repeats": 4}
    project.run(questions(8), top={"candidates": candidates}, generation=generation, scorers=["contains"])
    (found,) = project.json("compare", "demo:model", "demo:worse")["comparisons"]
    assert found["n"] == 8
    assert found["broken"] == 1
    assert found["difference"] == -1 / 8
    assert found["p_value"] == 1


def test_corpus_metrics_are_computed_over_the_corpus(project):
    draw, words = random.Random(0), [f"w{index}" for index in range(30)]
    targets = [draw.choices(words, k=draw.randint(4, 20)) for _ in range(1200)]

    def spoilt(rate):
        return [" ".join(word if draw.random() > rate else "x" for word in target) for target in targets]

    wanted, old, new = spoilt(0), spoilt(0.1), spoilt(0.15)
    records = [{"id": n, "q": n, "a": wanted[n], "old": old[n], "new": new[n]} for n in range(len(targets))]
    summary = publish(project, records, scorers=["bleu"])[1]
    (bleu,) = project.json(*PAIR)["comparisons"]
    scores = [sacrebleu.corpus_bleu(texts, [wanted]).score for texts in (old, new)]
    assert bleu["difference"] == pytest.approx(scores[1] - scores[0])
    # The two are spoilt independently, so their errors add.
    width = 2 * 1.96 * math.hypot(*(metric["stderr"] for metric in summary["metrics"]))
    assert bleu["high"] - bleu["low"] == pytest.approx(width, rel=0.15)


def test_macro_f1_between_labels_and_rambling(project):
    records = [record | {"a": "yes" if n % 3 else "no"} for n, record in enumerate(answers(300))]
    records[::7] = [record | {"new": record["q"]} for record in records[::7]]
    old, new = (metric["value"] for metric in publish(project, records, scorers=["macro_f1"])[1]["metrics"])
    (found,) = project.json(*PAIR)["comparisons"]
    assert found["low"] < found["difference"] == pytest.approx(new - old)
    assert found["high"] < 0


def test_a_lower_perplexity_is_better(project):
    project.model("better", likely=["a", "b"])
    candidates = {name: {"model": name, "engine": project.engine} for name in ("model", "better")}
    top = {"candidates": candidates, "gate": {"baseline": "model", "max_drop": {"byte_perplexity": 0.01}}}
    records = [{"text": "x" * length + "ab"[length % 2]} for length in range(3, 23)]
    summary = project.run(records, top=top, document="{{ text }}", prompt=None, target=None, scorers=None)
    (found,) = summary["gate"]["comparisons"]
    before, after = (metric["value"] for metric in summary["metrics"] if metric["metric"] == "byte_perplexity")
    assert found["low"] < found["difference"] == pytest.approx(after - before)
    assert found["high"] < -1
    assert found["verdict"] == "pass"
    assert found["fixed"] == 20
    assert found["broken"] == 0


def test_wrong_references(project):
    publish(project, answers(2), top={"name": "a:b"})
    assert project.json("compare", "a:b:old", "a:b:new")["comparisons"][0]["n"] == 2
    for reference, message in [
        ("a:b", "several candidates"),
        ("a:b:nwe", "Did you mean 'new'"),
        ("a:b@live:new", "no alias"),
    ]:
        status, _, log = project.cli("compare", "a:b:old", reference)
        assert status == 2, log
        assert message in log
