"""Scorers, reasoning, groups and errors of the mean, mostly on answers that are in the data already."""

import math
import statistics

import pytest
from project import questions, rows_of

from prefect_evals.engines.worker.stop_strings import first_stop
from prefect_evals.scoring.aggregate import Mean, Pooled
from prefect_evals.scoring.base import Case, Expected, RowScore
from prefect_evals.scoring.registry import read_scorer

STORED = {"candidates": {"old": {"column": "said"}}}
TRANSLATIONS = [
    ("the cat sat on the mat today", ["the cat sat on the red mat today", "a cat was on the mat"]),
    ("it rains a lot in the north", ["it rains a lot in the far north"]),
    ("", ["nothing was said here at all"]),
    ("we walk to the old town every day", ["we walk to the old town each day", "daily we walk to town"]),
]


def scored(project, pairs, **keys):
    records = [{"q": str(index), "said": said, "a": target} for index, (said, target) in enumerate(pairs)]
    return project.run(records, top=STORED, **keys)


def by_metric(summary, key="value"):
    return {entry["metric"]: entry[key] for entry in summary["metrics"]}


@pytest.mark.parametrize(
    ("scorer", "output", "targets", "value"),
    [
        ("exact", "NYC", ["New York", "NYC"], 1),
        ({"name": "exact", "remove": [r"\.$"]}, "Paris.", ["Paris"], 1),
        ("f1", "The tall, green tower!", ["a tower"], 0.5),
        ("f1", "A", ["a"], 1),
        ("rouge", "the cat sat", ["the cat sat down"], 6 / 7),
        ({"name": "rouge", "variant": "rouge2"}, "the cat sat", ["the cat stood"], 0.5),
        ("math", r"So it is $\boxed{\frac{1}{2}}$.", ["0.5"], 1),
        ("math", r"The answer is $2\sqrt{3}$", [r"\sqrt{12}"], 1),
        ("math", "The answer is 2", [r"2\sqrt{3}"], 0),
        ("math", "x^2+1", ["1 + x^2"], 1),
        ("math", "It makes 18 dollars.", ["9 * 2 = 18\n#### 18"], 1),
        ("math", r"The answer is 2\sqrt{3}", ["2"], 0),
        ("math", r"The answer is 2\sqrt{3}", [r"2\sqrt{3}"], 1),
        ("math", r"With r = 2, the area is 4 \pi.", [r"4\pi"], 1),
        ("math", "Since 3^2 is nine,\nthe answer is 9", ["9"], 1),
        ("math", "Since 3^2 is nine, we get 10", ["10"], 1),
        ("math", "0.00001", ["1e-05"], 1),
        ("math", "It is 1e3.", ["1000"], 1),
        ("math", "0.0000001", ["0.0000002"], 0),
        ("math", "0.3333333", [r"\frac{1}{3}"], 1),
        ("math", r"\boxed{6.6 \times 10^{-34}}", [r"1.6 \times 10^{-19}"], 0),
        ("math", r"\boxed{0}", [r"1.6 \times 10^{-19}"], 0),
        ("math", r"\boxed{x = 2 \cdot 10^{-20}}", [r"x = 3 \cdot 10^{-20}"], 0),
        ("math", r"\boxed{\frac{1}{3^{400}}}", [r"\frac{1}{3^{401}}"], 0),
        ("math", r"\boxed{16 \times 10^{-20}}", [r"1.6 \times 10^{-19}"], 1),
        ("math", r"She has \boxed{26} left after 3 days.", ["26"], 1),
        ("rouge", "Цена выросла на 5 процентов", ["Поезд опоздал на 5 минут"], 0.4),
        ("rouge", "mùa mưa", ["mía mơa"], 0),
        ("rouge", "cafe\u0301", ["Café"], 1),
        ({"name": "rouge", "stem": True}, "cats running", ["cat runs"], 1),
        ("f1", "今天下雨。", ["今天下雪"], 0.75),
        ("f1", "«Москва»", ["москва"], 1),
        ("json", '````json\n{"a": "open with ``` and go"}\n````', [], 1),
        ("math", "The answer is 3√2", ["3"], 0),
        ("math", "The answer is 3√2", [r"\sqrt{18}"], 1),
        ("math", "The answer is 2π", ["2"], 0),
        ("math", "The answer is 2π", [r"2\pi"], 1),
        ("math", "The answer is \u22125", ["-5"], 1),
        ("math", "It is 3 \u00d7 10⁻²", ["0.03"], 1),
        ("math", "答案是\uff14\uff12", ["42"], 1),
        ("math", r"First \boxed{3}. Wait, wrong. \boxed{4}", ["4"], 1),
        ("math", r"$\boxed{3}$ or $\boxed{4}$", ["4"], 0),
        ("number", "<answer>26</answer> in 3 days", ["26"], 1),
        ("choice", "(A) is near. <answer>C</answer>", ["C"], 1),
        ("choice", "Option C is correct.", ["C"], 1),
        ("json", '```json {"a": 1}```', [], 1),
        ("math", "I cannot say", ["1"], None),
        ("json", '```json\n{"a": 1}\n```', [], 1),
        ("json", '{"a": NaN}', [], None),
        ({"name": "json", "schema": {"required": ["b"]}}, '{"a": 1}', [], 0),
        ({"name": "json", "fields": True}, '{"a": 1.0, "b": true, "c": 0}', ['{"a": 1, "b": 1}'], 0.5),
        ({"name": "json", "fields": ["a.b"]}, '{"a": {"b": null}}', ['{"a": {"b": null, "c": 2}}'], 1),
        ({"name": "json", "fields": "a"}, "[1]", ['{"a": null}'], 0),
    ],
)
def test_one_answer(scorer, output, targets, value):
    row_score = read_scorer(scorer).score_row(Case(output, Expected(targets)))
    assert row_score.value == pytest.approx(value or 0)
    assert (row_score.extracted is None) == (value is None)


def test_bleu_and_chrf_are_sacrebleus_over_the_corpus(project):
    import sacrebleu

    summary = scored(project, TRANSLATIONS, scorers=["bleu", "chrf"])
    outputs = [said for said, _ in TRANSLATIONS]
    references = [[[*targets, None][index] for _, targets in TRANSLATIONS] for index in (0, 1)]
    corpus = {"bleu": sacrebleu.corpus_bleu, "chrf": sacrebleu.corpus_chrf}
    assert by_metric(summary) == pytest.approx(
        {name: score(outputs, references).score for name, score in corpus.items()}
    )
    assert rows_of(summary)[0]["scores"]["bleu"] == pytest.approx(sacrebleu.sentence_bleu(*TRANSLATIONS[0]).score)
    assert summary["rows"][0]["empty"] == 1
    assert min(by_metric(summary, "stderr").values()) > 0


def test_macro_f1_is_scikit_learns_over_the_targets_labels(project):
    from sklearn.metrics import f1_score

    said, wanted = ["a", "a", "b", "c", "oh", "", "a"], ["a", "a", "a", "c", "b", "c", "b"]
    summary = scored(project, zip(said, wanted, strict=True), scorers=["macro_f1"])
    assert by_metric(summary)["macro_f1"] == pytest.approx(f1_score(wanted, said, labels=[*"abc"], average="macro"))


def test_gsm8ks_scorers_are_lm_evals(project):
    import lm_eval_peer
    from lm_eval.api.model import LM

    outputs = [
        "#### 1,250",
        "#### 1250.",
        "So $1,250.",
        "1250.00",
        "#### 7\n1250",
        "",
        "no. ",
        "-1250",
        "#### 1250 #### 3",
    ]
    records = [{"question": str(n), "answer": "Add.\n#### 1,250", "said": said} for n, said in enumerate(outputs)]

    class Replay(LM):
        loglikelihood = loglikelihood_rolling = None

        def generate_until(self, requests):
            return [request.doc["said"] for request in requests]

    samples = lm_eval_peer.evaluate(Replay(), lm_eval_peer.local_tasks("gsm8k", records, records, 0))["samples"][
        "gsm8k"
    ]
    keys = {"prompt": None, "target": None, "scorers": None, "shots": 0}
    rows = project.rows(records, top=STORED, use="gsm8k", **keys)
    assert [rows[sample["doc_id"]]["scores"][sample["filter"]] for sample in samples] == [
        sample["exact_match"] for sample in samples
    ]
    assert 0 < sum(sample["exact_match"] for sample in samples) < len(samples)


def test_pass_at_k_and_majority():
    scores = [RowScore(0.0, None), RowScore(0.0, None), RowScore(0.0, "7"), RowScore(1.0, "0.5"), RowScore(1.0, "1/2")]
    passing = read_scorer({"name": "pass_at_k", "k": 2, "of": "number"}).over_repeats(scores)
    assert [score.value for score in passing] == pytest.approx([1 - 3 / 10] * 5)
    assert {score.value for score in read_scorer({"name": "majority", "of": "number"}).over_repeats(scores)} == {1}
    assert {score.value for score in read_scorer("majority").over_repeats(scores)} == {0}


def test_a_changed_scorer_generates_nothing_and_loads_no_model(project):
    generation = {"temperature": 1, "repeats": 3}
    project.run(questions(2), generation=generation)
    of = {"of": "contains"}
    summary = project.run(
        generation=generation, scorers=["f1", {"name": "pass_at_k", "k": 3} | of, {"name": "majority"} | of]
    )
    assert summary["requests"]["generated"] == 0
    assert len(project.engine_pids) == 1
    assert by_metric(summary) == pytest.approx({"f1": 2 / 3, "pass_at_k": 1, "majority": 1})


def test_a_users_scorer_fails_only_the_row_on_which_it_raises(project, monkeypatch):
    (project.folder / "mine.py").write_text(
        "def ratio(output, target, record, times=1):\n    return times * int(record['q']) / int(output), output\n"
    )
    package = project.folder / "site" / "team-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: team\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[prefect_evals.scorers]\nsame = operator:eq\n")
    monkeypatch.syspath_prepend(package.parent)
    scorers = [{"name": "mine:ratio", "options": {"times": 3}}, "same"]
    summary = scored(project, [("1", "1"), ("0", "0"), ("4", "5")], scorers=scorers)
    rows = rows_of(summary)
    assert [row["scores"] for row in rows] == [
        {"ratio": 0, "same": 1},
        {"ratio": 0, "same": 0},
        {"ratio": 1.5, "same": 0},
    ]
    assert rows[1]["output"] == "0"
    assert "ZeroDivisionError" in rows[1]["error"]
    assert summary["complete"] is False
    assert summary["requests"]["failed"] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scorers": ["nowhere:score"]}, "No module named 'nowhere'"),
        ({"scorers": ["operator:neg"]}, "a function of (output, target)"),
        ({"scorers": [{"name": "pass_at_k", "k": 5}]}, "`repeats` of 5 or more"),
        ({"scorers": [{"name": "majority", "of": "bleu"}]}, "does not score one answer"),
        ({"scorers": [{"name": "json", "fields": True}]}, "is no JSON object"),
        ({"scorers": ["acc"]}, "is for `choices` or `continuation`"),
        ({"group_by": "qq"}, "`group_by`: there is no field 'qq'"),
        ({"cluster": "qq"}, "`cluster`: there is no field 'qq'"),
    ],
)
def test_refused(project, keys, message):
    assert message in project.refusal(questions(2), **keys)


def test_t1_t2_t3_scorers_see_only_what_follows_the_reasoning(project):
    replies = {
        "T1": "<think>maybe 8</think>six",
        "T2": "<think>so far six and on and on",
        "T3": "<think>Hm.\n\nSo</think>\n\nsix\n\nmore",
    }
    replies["opened"] = "six, I guess"
    project.model(replies=replies)
    records = [{"q": question, "a": "six"} for question in ("T1", "T2", "T3", "opened <think>\n")]
    keys = {"chat": False, "scorers": ["contains"], "generation": {"stop": ["\n\n"], "max_tokens": 26}}
    status, output, _ = project.cli("run", project.spec(records, **keys))
    rows = rows_of(project.json("show", "demo"))
    assert [row["extracted"]["contains"] for row in rows] == ["six", None, None, None]
    assert status == 0
    assert rows[0]["output"] == replies["T1"]
    assert "1 by `max_tokens`, 1 by the stop '\\n\\n', 1 by an end token" in output
    keys["generation"]["max_tokens"] = 60
    held = project.rows(candidate={"reasoning": {"hold_stops": True}}, **keys)[2]
    assert held["output"] == "<think>Hm.\n\nSo</think>\n\nsix"
    assert held["scores"] == {"contains": 1}
    assert project.rows(candidate={"reasoning": False}, **keys)[1]["scores"] == {"contains": 1}


def test_delimiters_that_are_special_tokens_still_set_the_reasoning_apart(project):
    project.model(replies={"question": "<sep>no<end>ok"})
    (row,) = project.rows(questions(1), candidate={"reasoning": {"start": "<sep>", "end": "<end>"}})
    assert row["output"] == "<sep>no<end>ok"
    assert row["scores"] == {"exact": 1}


@pytest.mark.parametrize(
    ("text", "opening", "cut"), [("a.b", "<t>", 1), (" <t>a.b", "<t>", None), ("a.b", "", None), ("a.</t> b.c", "", 8)]
)
def test_held_stops(text, opening, cut):
    assert first_stop(text, ["."], [opening, "</t>"]) == (cut and (cut, "."))


def test_repeats_do_not_pass_for_more_samples():
    samples, mean = [[1, 1, 1], [1, 0, 0], [0, 0, 0], [1, 1, 0]], Mean()
    pooled = Pooled("ratio", lambda counts: counts["sum"] / counts["rows"])
    for position, value in ((position, value) for position, repeats in enumerate(samples) for value in repeats):
        mean.add(position, value)
        pooled.add(position, {"sum": value, "rows": 1})
    expected = pytest.approx((0.5, statistics.stdev(map(statistics.mean, samples)) / 2))
    assert mean.estimate() == expected
    assert pooled.estimate() == expected


def test_groups_and_clusters(project):
    cells = [("x", "p1", 1), ("y", "p2", 0), ("x", "p1", 1), ("x", "p3", 0), ("y", "p2", 0), ("y", "p1", 1)]
    records = [{"a": "1", "said": str(said), "topic": topic, "text": text} for topic, text, said in cells]
    summary = project.run(records, top=STORED, prompt=None, group_by="topic", cluster="text")
    # The clusters' sums lie 1.5, -1 and -0.5 from what the mean would give them.
    assert by_metric(summary, "stderr") == pytest.approx({"exact": math.sqrt(3.5 * 3 / 2) / 6})
    groups = [(group["group"], group["value"], group["n"]) for group in summary["groups"]]
    assert groups == [("x", pytest.approx(2 / 3), 3), ("y", pytest.approx(1 / 3), 3)]
    assert "quiz: y" in project.cli("show", "demo", "--groups")[1]


@pytest.mark.parametrize(
    "pair", [("今天天气很好我们去公园", "今天天气很好我们去学校"), ("วันนี้อากาศดี เราไปเดินเล่น", "วันนี้อากาศดี เราไปวิ่งเล่น")]
)
def test_bleu_reads_text_without_spaces_by_character(project, pair):
    found = by_metric(scored(project, [pair], scorers=["bleu", {"name": "bleu", "metric": "char", "tokenize": "char"}]))
    assert 50 < found["bleu"] == pytest.approx(found["char"])


def test_a_stored_nan_fails_its_row_as_null_does(project):
    rows = rows_of(scored(project, [(math.nan, "NaN"), (None, "x"), ("NaN", "NaN")]))
    assert [(row["finish_reason"], row["scores"]["exact"]) for row in rows] == [
        ("error", 0),
        ("error", 0),
        ("unknown", 1),
    ]


def test_groups_that_are_labels_see_their_false_positives(project):
    from sklearn.metrics import precision_recall_fscore_support

    said, wanted = [*"aaaba"], [*"aabbc"]
    summary = scored(project, zip(said, wanted, strict=True), scorers=["macro_f1"], group_by="a")
    precision, recall, f1, _ = precision_recall_fscore_support(wanted, said, zero_division=0)
    assert [group["value"] for group in summary["groups"]] == pytest.approx(f1)
    labels = summary["metrics"][0]["labels"]
    assert [(label["precision"] or 0, label["recall"]) for label in labels] == list(zip(precision, recall, strict=True))
    assert "0.5000     1.0000  0.6667" in project.cli("show", "demo", "--groups")[1]
