"""Promotion comes last, and once."""

import itertools
import json
import os
import shutil
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from deciding import answers, columns, version_of
from project import summary_of

from prefect_evals.store import aliases
from prefect_evals.store.store import Store

LIVE = {"baseline": "demo@live:new", "max_drop": 0.03, "promote": "live"}


@pytest.fixture
def first(project):
    version = version_of(project, answers(200), names=("new",))
    project.json("promote", version, "live")
    return version


def live(project, *flags):
    return "demo@" + project.json("show", "demo@live", *flags)["version"]


def test_a_run_that_cannot_write_its_report_moves_no_alias_and_keeps_its_verdict(project, first):
    shutil.rmtree(project.store / "reports")
    (project.store / "reports").touch()
    assert project.cli("run", columns(project, answers(200, fixed=20), LIVE, ("new",)))[0] == 3
    assert live(project) == first
    assert project.json("versions", "demo")[0]["verdict"] == "pass"


def run_until_killed(spec, writes):
    """In a process of its own, which dies as it is about to make that many files appear or vanish."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    count = itertools.count(1)

    def mortal(change):
        def call(*paths, **options):
            if "evals-store" in str(paths[-1]) and next(count) == writes:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(*paths, **options)

        return call

    try:
        os.replace, os.link, os.remove = map(mortal, (os.replace, os.link, os.remove))
        summary_of(spec)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_kill_at_any_write_leaves_a_sound_store(project, first):
    top = {"candidates": {"new": {"model": "model", "engine": project.engine}}, "gate": LIVE}
    project.model(replies={"question": "yes"})
    spec = project.spec(answers(200), id="id", top=top)
    before, moved = shutil.copytree(project.store, project.folder / "before"), []
    for writes in itertools.count(1):
        shutil.rmtree(project.store)
        shutil.copytree(before, project.store)
        status = run_until_killed(spec, writes)
        assert status in (0, -signal.SIGKILL)
        assert project.json("verify")["damaged"] == []
        moved.append(live(project) != first)
        if moved[-1]:
            assert [version["verdict"] for version in project.json("versions", "demo") if version["aliases"]] == [
                "pass"
            ]
        if not status:
            break
    assert moved == sorted(moved)
    assert moved.count(False) >= 8
    assert moved.count(True) >= 2


@pytest.mark.parametrize("place", ["folder", pytest.param("bucket", marks=pytest.mark.s3)])
def test_of_two_gates_that_promote_at_once_one_wins(project, place, request, monkeypatch):
    store = str(project.store)
    if place == "bucket":
        request.getfixturevalue("s3")
        store = f"s3://evals/{uuid.uuid4().hex}"
    summary_of(columns(project, answers(200), names=("new",)), store)
    project.json("promote", "demo", "live", "--store", store)
    records = [record | {"best": "yes", "same": record["new"]} for record in answers(200)]
    specs = [json.loads(columns(project, records, LIVE, (name,)).read_text()) for name in ("best", "same")]
    create, barrier = Store.create_json, threading.Barrier(2, timeout=120)
    monkeypatch.setattr(Store, "create_json", lambda *arguments: (barrier.wait(), create(*arguments))[1])
    with ThreadPoolExecutor() as pool:
        summaries = pool.map(lambda spec: summary_of(spec, store), specs)
        loser, winner = sorted(summaries, key=lambda summary: bool(summary["gate"]["promoted"]))
    assert loser["gate"]["promoted"] is None
    assert winner["gate"]["promoted"] == "live"
    assert (
        f"lost the promotion, since live moved during the run, to demo@{winner['version']}" in loser["gate"]["reason"]
    )
    assert live(project, "--store", store) == f"demo@{winner['version']}"
    assert len(aliases.promotions(Store(store), "demo", "live")) == 2


def test_a_version_with_no_record_or_with_damage_is_not_promoted(project, first):
    second = version_of(project, answers(100), names=("new",))
    (rows,) = project.store.glob(f"versions/demo/{second[5:]}/rows/*")
    record = max(project.store.glob("runs/demo/*"))
    for path, message in (
        (rows, "missing or damaged"),
        (rows.parent.with_name("manifest.json"), "missing"),
        (record, "no run's"),
    ):
        path.rename("away")
        references = [second] if path == record else [second, "demo"]
        for reference in references:
            status, _, log = project.cli("promote", reference, "live", "--force")
            assert status == 2, log
            assert message in log
        os.rename("away", path)
    assert live(project) == first
