"""What `run`, `show`, `versions` and `history` print."""

import csv
import io
import json

from deciding import answers, columns, publish

from prefect_evals.results.text.notes import Note, said_once


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_run_prints_a_line_a_benchmark_and_groups_on_request(project):
    records = [record | {"topic": f"t{index % 2}"} for index, record in enumerate(answers(10, broken=1))]
    spec = columns(project, records, group_by="topic")
    assert lines_of(project.cli("run", spec)[1])[:4] == [
        "benchmark metric rows old new",
        "quiz exact 10 0.8000 ± 0.1333 0.7000 ± 0.1528",
        "",
        "Add --groups for the scores by group.",
    ]
    for command in ("run", spec), ("show", "demo"):
        assert "quiz: t1 exact 5 0.8000 ± 0.2000 0.8000 ± 0.2000" in lines_of(project.cli(*command, "--groups")[1])


def test_many_candidates_fit_the_screen_and_share_their_notes(project):
    records = [record | {"new": None if index < 2 else "yes"} for index, record in enumerate(answers(10))]
    top = {"candidates": {f"checkpoint-{step}": {"column": "new"} for step in range(9)}, "max_failed": 0.5}
    output = project.cli("run", columns(project, records, scorers=["exact", "f1"], top=top))[1]
    tables = output[: output.rindex("\n\n")]
    assert max(map(len, tables.splitlines())) <= 120
    assert tables.count("0.8000") == 18
    assert "benchmark candidate unusable" in lines_of(tables)
    assert output.count("count as wrong") == 1


def test_a_note_names_all_that_it_is_true_of():
    notes = [Note(benchmark, name, None, "{} were cut.", (2,)) for benchmark in "xy" for name in ("a", "b")]
    notes += [Note("z", "a", None, "{} were cut.", (5,)), Note("x", "a", "f1", "it is {{odd}}.", ending="As {}.")]
    assert list(said_once(notes)) == [
        "x and y, a and b; z, a, each: 2 to 5 were cut.",
        "x, a, f1: it is {odd}. As {}.",
    ]


def test_show_has_the_verdict_and_marks_ties_with_the_best(project):
    records = [record | {"poor": "no"} for record in answers(50, broken=1, fixed=2)]
    gate = {"baseline": "old", "max_drop": 0.3}
    summary = publish(project, records, gate, names=["poor", "old", "new"])[1]
    shown = project.json("show", "demo")
    assert shown["gate"] == summary["gate"]
    ranks = [(rank["rank"], rank["candidate"], rank["standing"]) for rank in shown["ranking"]]
    assert ranks == [(1, "new", "best"), (2, "old", "tied"), (3, "poor", "behind")]
    text = project.cli("show", "demo")[1]
    assert "quiz.exact 2 old 0.8000 ties with the best" in lines_of(text)
    assert "Gate: FAIL." in text

    publish(project, records, names=["poor", "old", "new"], top={"overall": True})
    ranks = [(rank["by"], rank["standing"]) for rank in project.json("show", "demo")["ranking"]]
    assert ranks == [("overall", "best"), ("overall", "tied"), ("overall", "behind")]


def test_versions_and_history_give_dates_scores_and_notes(project):
    publish(project, answers(10))
    (path,) = project.store.glob("runs/demo/*")
    labels = {"note": "=first try", "tags": {"lr": "3"}, "git_commit": "0123456789"}
    record = json.loads(path.read_text()) | labels
    path.write_text(json.dumps(record))
    publish(project, answers(10, broken=8), {"floors": {"exact": 0.5}, "candidates": ["new"]})
    publish(project, answers(10), limit=3)

    oldest = lines_of(project.cli("versions", "demo")[1])[-1]
    assert record["finished"][:16].replace("T", " ") in oldest
    assert oldest.endswith("quiz.exact: old 0.8000, new 0.8000 complete =first try, lr=3, git 0123456")

    _, text, log = project.cli("history", "demo")
    assert lines_of(text)[-1].endswith("10 0.8000 0.0000 (fail) -")
    assert "Left out 1 of 3 runs" in log
    assert "may differ in their data or scorers" in log
    assert [point["value"] for point in project.json("history", "demo:new", "--metric", "exact")] == [0.8, 0]
    first, *rest = csv.DictReader(io.StringIO(project.cli("history", "demo", "--csv")[1]))
    assert (first["finished"], first["value"], first["note"]) == (record["finished"], "0.8", "'=first try")
    assert len(rest) == 3
    assert "Did you mean 'quiz.exact'?" in project.cli("history", "demo", "--metric", "quiz.exatc")[2]
