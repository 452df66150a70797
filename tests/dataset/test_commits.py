"""The manifest names the commit of a dataset that was read from the Hub, here a stand-in on loopback."""

import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import scripted_hub
from project import questions, rows_of, write_jsonl


class WithDatasets(scripted_hub.Handler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        pattern = r"(/api)?/datasets/(team/quiz)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        _, name, action, revision, file = re.fullmatch(pattern, path).groups()
        commit = hub.branches.get((name, revision or "main"), revision)
        files = hub.files[commit]
        if file and file not in files:
            self.reply(404, **{"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        elif action == "resolve":
            self.give(name, revision, file)
        elif action == "tree":
            listed = [{"type": "file", "path": file, "size": len(files[file]), "oid": commit} for file in files]
            self.reply(200, json.dumps(listed).encode())
        else:
            self.list(name, revision or "main")

    do_HEAD = do_GET


@pytest.fixture
def hub(hub_models, monkeypatch):
    import datasets
    from huggingface_hub import HfFileSystem

    hub_models.RequestHandlerClass, hub_models.lists_commits = WithDatasets, True
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub_models.url)
    # That is another service, at a host of its own.
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    yield hub_models
    HfFileSystem.clear_instance_cache()


def test_the_manifest_names_the_commit_that_was_read(project, hub):
    def push(records, branch):
        (folder := project.folder / branch).mkdir()
        (folder / "README.md").write_text("A quiz.")
        write_jsonl(folder / "test.jsonl", records)
        return hub.push("team/quiz", folder, branch)

    commits = {"team/quiz": push(questions(2), "main"), "team/quiz@old": push(questions(5)[3:], "old")}
    data = {"hub": "team/quiz", "split": "test"}
    summary = project.run(data=data, shots={"data": data | {"revision": "old"}, "count": 1})
    assert len(rows_of(summary)) == 2
    assert json.loads(Path(summary["uri"], "manifest.json").read_text())["data_commits"] == commits
