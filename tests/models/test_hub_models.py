"""Models from the Hub, on a machine that has never downloaded them and on one with no network."""

import json
import shutil

import pytest
from project import questions

from prefect_evals import InputError
from prefect_evals.models.download import fetch
from prefect_evals.models.files import WEIGHT_FILES, Wanted
from prefect_evals.models.model import require_unchanged, resolve_model

SMALL = ["config.json", "tokenizer.json", "tokenizer_config.json"]
INDEX = "model.safetensors.index.json"
SHARDS = ["model-1-of-2.safetensors", "model-2-of-2.safetensors"]
ON_THE_HUB = {"candidate": {"model": "team/tiny"}}


@pytest.fixture
def hub(hub_models, project):
    hub_models.commit = hub_models.push("team/tiny", project.folder / "model")
    return hub_models


def fetched(revision=None):
    return fetch("team/tiny", revision, Wanted(WEIGHT_FILES))


def push_shards(hub, project, shards, others=()):
    folder = project.model("sharded")
    (folder / "model.safetensors").unlink()
    (folder / INDEX).write_text(json.dumps({"weight_map": {f"layer.{name}": name for name in shards}}))
    for name in (*shards, *others):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{name} of {project.folder}")
    hub.push("team/tiny", folder)
    return folder


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_the_first_run_lists_once_and_downloads_each_file_once(project, hub):
    assert project.run(questions(1), **ON_THE_HUB)["complete"]
    assert [path for _, path in hub.calls if path.startswith("/api")] == ["/api/models/team/tiny"]
    assert hub.downloads() == sorted([*SMALL, "model.safetensors"])
    hub.calls.clear()
    assert project.run(**ON_THE_HUB)["requests"]["reused"] == 1
    assert len(hub.calls) == 1


@pytest.mark.parametrize("shards", [SHARDS, ["layers-0.safetensors", "head.safetensors"]])
def test_an_index_chooses_the_weights_and_the_key_is_that_of_the_whole_folder(project, hub, shards):
    others = ["model-1-of-1.safetensors", "consolidated.safetensors", "pytorch_model.bin", "onnx/config.json"]
    folder = push_shards(hub, project, shards, others)
    model = resolve_model(fetched(), None, None, None)
    assert hub.downloads() == sorted([*SMALL, INDEX, *shards])
    assert model.digest == resolve_model(fetch(str(folder), None, Wanted(WEIGHT_FILES)), None, None, None).digest
    require_unchanged(model)
    (folder / shards[0]).write_text("retrained")
    assert model.digest != resolve_model(fetch(str(folder), None, Wanted(WEIGHT_FILES)), None, None, None).digest


def test_a_single_file_wins_over_a_stale_index(project, hub):
    (project.folder / "model" / INDEX).write_text(json.dumps({"weight_map": {"layer": SHARDS[0]}}))
    hub.push("team/tiny", project.folder / "model")
    assert (fetched().path / "model.safetensors").exists()


@pytest.mark.parametrize("lists_commits", [False, True])
def test_a_lane_with_an_empty_cache_gets_the_commit_that_its_flow_found(hub, lists_commits):
    hub.lists_commits = lists_commits
    assert fetched(hub.commit).commit == hub.commit


def test_a_commit_that_the_hub_does_not_know_is_not_replaced_by_main(hub):
    fetched()
    for revision in ("0" * 40, "v2"):
        with pytest.raises(InputError, match="RevisionNotFoundError"):
            fetched(revision)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (("^/api", 503), r"did not list it \(.*503.*Check the network"),
        (("^/api", 401), r"did not list it \(.*401.*HF_TOKEN"),
        (("safetensors", 403), r"download of team/tiny failed \(.*403.*HF_TOKEN"),
        (("tokenizer_config", 404), r"download of team/tiny failed \(.*404"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing_that_passes_for_the_model(hub, monkeypatch, error, message):
    hub.error = error
    with pytest.raises(InputError, match=message):
        fetched()
    with monkeypatch.context() as patch:
        go_offline(patch)
        for revision in (None, hub.commit):
            with pytest.raises(InputError, match="Unset HF_HUB_OFFLINE"):
                fetched(revision)
    hub.error = None
    assert (fetched().path / "model.safetensors").exists()


def test_a_cached_model_works_with_no_network(project, hub, monkeypatch):
    version = project.run(questions(1), **ON_THE_HUB)["version"]
    hub.error = ("", 503)
    status, output, log = project.cli("run", "spec.yaml")
    assert status == 0, log
    assert version in output
    assert f"so its cached commit {hub.commit[:12]} is used" in log
    go_offline(monkeypatch)
    assert project.run(**ON_THE_HUB)["version"] == version


@pytest.mark.parametrize("keeps_our_cache", [True, False])
def test_a_cached_model_that_lacks_a_shard_is_refused(project, hub, monkeypatch, keeps_our_cache):
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(project.folder / "cache"))
    push_shards(hub, project, SHARDS)
    online = fetched()
    if not keeps_our_cache:
        shutil.rmtree(project.folder / "cache")
    go_offline(monkeypatch)
    assert fetched() == online
    (online.path / SHARDS[1]).unlink()
    with pytest.raises(InputError, match="does not have all of it"):
        fetched()


def test_a_tokenizer_needs_no_weights(hub):
    fetch("team/tiny", None, Wanted())
    assert hub.downloads() == SMALL
