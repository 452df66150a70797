"""Specs, data, models, adapters and the store in a bucket of a real S3 server."""

import json
import logging.handlers
import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest
from project import COMMAND, questions, wait_for

pytestmark = pytest.mark.s3


@pytest.fixture
def bucket(s3):
    return f"s3://evals/{uuid.uuid4().hex}"


@pytest.fixture
def no_client_retries(s3, monkeypatch):
    """Those of botocore and s3fs would hide a short outage from ours. Only a new client reads the variable."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(type(s3), "retries", 1)
    s3.clear_instance_cache()
    yield
    s3.clear_instance_cache()


def outputs_of(summary):
    return list(datasets.load_dataset("parquet", data_files=f"{summary['uri']}/rows/*", split="train")["output"])


def test_everything_lies_in_the_bucket(project, s3, bucket, seaweed, monkeypatch):
    def upload(name):
        s3.put(str(project.folder / name), f"{bucket}/{name}", recursive=True)

    project.adapter("steps/step-2", 2)
    candidate = {"model": "./model", "adapter": "steps/step-*", "engine": project.engine | {"dtype": "float16"}}
    project.spec(questions(2), candidate=candidate, top={"store": "store"})
    for name in ("model", "steps/step-2", "data.jsonl", "spec.yaml"):
        upload(name)
    spec, store = f"{bucket}/spec.yaml", ("--store", f"{bucket}/store")
    first, second = project.json("run", spec), project.json("run", spec)
    assert outputs_of(first) == ["ok 2"] * 2
    assert second["version"] == first["version"]
    assert second["requests"]["generated"] == 0

    project.adapter("steps/step-10", 10)
    upload("steps/step-10")
    monkeypatch.setenv("PREFECT_EVALS_CACHE", str(project.folder / "another-host"))
    assert project.json("build", spec)["builds"][0]["state"] == "fetched"
    third = project.json("run", spec)
    assert outputs_of(third) == ["ok 2"] * 2 + ["ok 10"] * 2
    assert third["requests"]["generated"] == 2

    assert project.cli("export", "demo", *store, "--output", f"{bucket}/rows.jsonl")[0] == 0
    assert len(s3.cat(f"{bucket}/rows.jsonl").splitlines()) == 4
    assert project.json("prune", *store, "--keep", 1)["spared"] == 1
    removed = project.json("prune", *store, "--keep", 1, "--grace-hours", 0, "--yes")["items"]
    assert [item["name"] for item in removed] == [f"demo@{first['version']}"]
    assert project.json("verify", *store)["damaged"] == []
    secret = seaweed.environment["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in content for content in s3.cat(s3.find(f"{bucket}/store")).values())


def test_a_store_that_is_away_for_a_while(project, seaweed, s3, bucket, no_client_retries, monkeypatch):
    logged = logging.handlers.BufferingHandler(1000)
    monkeypatch.setattr(logging.getLogger("prefect_evals.utils.retry"), "handlers", [logged])
    project.timeouts(save=0.2)
    brake = project.model() / "brake"
    brake.touch()

    def outage():
        wait_for(lambda: s3.find(f"{bucket}/generations"))
        seaweed.kill()
        try:
            wait_for(lambda: any("does not answer" in record.getMessage() for record in logged.buffer))
        finally:
            seaweed.start()
            brake.unlink()

    with ThreadPoolExecutor() as pool:
        over = pool.submit(outage)
        status, output, log = project.cli("run", project.spec(questions(100)), "--store", bucket, "--json")
        over.result()
    assert status == 0, log
    assert "does not answer" in log
    assert len(project.engine_pids) == 1
    assert outputs_of(json.loads(output)) == ["ok"] * 100
    assert project.json("run", "spec.yaml", "--store", bucket)["requests"]["generated"] == 0


def test_two_runs_of_one_spec_at_once(project, bucket):
    project.model(delay=0.05)
    command = [COMMAND, "run", project.spec(questions(100)), "--store", bucket, "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first["version"] == second["version"]
    assert outputs_of(first) == ["ok"] * 100
    assert project.json("verify", "--store", bucket)["damaged"] == []


@pytest.mark.parametrize("credentials", [{"AWS_SECRET_ACCESS_KEY": "hunter2"}, {"AWS_ACCESS_KEY_ID": ""}])
@pytest.mark.parametrize("place", ["store", "data", "step-*", "adapter.safetensors"])
def test_wrong_credentials_are_named(project, bucket, credentials, place):
    url = f"{bucket}/{place}"
    keys = {"store": {"top": {"store": url}}, "data": {"data": url}}.get(place, {"candidate": {"adapter": url}})
    command = [COMMAND, "check", project.spec(questions(1), **keys)]
    done = subprocess.run(command, env=os.environ | credentials, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stderr
    assert "PermissionError" in done.stderr or "NoCredentialsError" in done.stderr
