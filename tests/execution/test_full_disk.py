"""A disk that fills up gives a clear error and no half version, and the next run resumes."""

import errno
import os

import pytest
from project import questions

from prefect_evals.planning import run_db as run_db


@pytest.mark.parametrize(("folder", "generated_again"), [("generations", 3), ("rows", 0), ("runs", 0)])
def test_the_stores_disk(project, monkeypatch, folder, generated_again):
    spec, fsync = project.spec(questions(3)), os.fsync

    def full(descriptor):
        if f"/{folder}/" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, output, log = project.cli("run", spec)
    assert status == 3
    assert output == ""
    assert "No space left" in log
    assert project.cli("show", "demo")[0] == 2
    assert project.cli("verify")[0] == 0
    assert list(project.store.rglob("*.partial")) == []
    assert project.json("run", spec)["requests"]["generated"] == generated_again


def test_the_scratch_disk(project, monkeypatch):
    monkeypatch.setattr(run_db, "TABLES", f"PRAGMA max_page_count = 20; {run_db.TABLES}")
    status, _, log = project.cli("run", project.spec(questions(2000)))
    assert status == 3
    assert "No space left for the run's working files" in log
