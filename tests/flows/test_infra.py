"""`infra/` and the GitHub workflow, as far as they can be checked with no container engine and no GitHub."""

import asyncio
import json
import os
import re
import subprocess
import tomllib
import uuid
from pathlib import Path

import pytest
from prefect.client.schemas.objects import FlowRun

from prefect_evals.cli import app
from prefect_evals.engines.registry import ENGINES

pytestmark = pytest.mark.infra

INFRA = Path(__file__).parents[2] / "infra"
WORKFLOW = INFRA.parent / "examples/github/evaluate.yml"
PASSWORDS = {name: f"{name.lower()}-value" for name in ("PREFECT_PASSWORD", "POSTGRES_PASSWORD", "S3_PASSWORD")}


def compose(passwords):
    command = ["docker-compose", "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(
        command, cwd=INFRA, env={"PATH": os.environ["PATH"]} | passwords, capture_output=True, text=True
    )


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(missing):
    done = compose(PASSWORDS | {missing: ""})
    assert done.returncode != 0
    assert missing in done.stderr


def test_the_github_workflow_is_valid():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_github_workflows_command_has_flags_that_exist():
    (command,) = re.findall(r"run: prefect-evals (.*)", WORKFLOW.read_text())
    assert app.parse_args(command.split(), exit_on_error=False)[1].kwargs["markdown"] == "results/verdict.md"


def test_compose_asks_for_credentials_and_opens_loopback_only():
    services = json.loads(compose(PASSWORDS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    auth = services["server"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert auth == "admin:prefect_password-value"
    for name in ("setup", "control", "cpu", "gpu", "npu"):
        assert services[name]["environment"]["PREFECT_API_AUTH_STRING"] == auth
        assert (
            services[name]["environment"]["AWS_SECRET_ACCESS_KEY"]
            == services["s3"]["environment"]["AWS_SECRET_ACCESS_KEY"]
        )
        assert f"FROM base AS {services[name]['build']['target']}\n" in (INFRA / "Dockerfile").read_text()


def test_each_engine_has_an_image_with_extras_that_exist():
    extras = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    targets = dict(
        re.findall(r"FROM (?!ubuntu)\S+ AS ([\w-]+).*?/src\[(.*?)\]", (INFRA / "Dockerfile").read_text(), re.DOTALL)
    )
    assert targets.keys() == {"control", *ENGINES} - {"triton", "openai"}
    assert all(engine in targets.get(engine, targets["control"]).split(",") for engine in ENGINES)
    assert {extra for listed in targets.values() for extra in listed.split(",")} <= extras.keys()


def rendered(kind, name, **variables):
    from prefect.server.schemas.actions import WorkPoolCreate

    template = json.loads((INFRA / "pools" / f"{name}.json").read_text())
    WorkPoolCreate(name=name, base_job_template=template)
    job = asyncio.run(kind.from_template_and_values(template, variables, client=object()))
    job.prepare_for_flow_run(FlowRun(flow_id=uuid.uuid4(), name="generate tuned/step-2, lane 1 of 2"))
    assert "{{" not in job.model_dump_json()
    return job


@pytest.mark.parametrize(("name", "resource"), [("nvidia", "nvidia.com/gpu"), ("intel-npu", "npu.intel.com/accel")])
def test_a_kubernetes_job_asks_for_its_accelerators(name, resource):
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration

    manifest = rendered(KubernetesWorkerJobConfiguration, f"kubernetes-{name}", accelerators=2).job_manifest
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"][resource] == 2
    assert container["args"][0] == "prefect"
    assert container["envFrom"] == [{"secretRef": {"name": "prefect-evals"}}]
    assert re.fullmatch("[a-z0-9-]+", manifest["metadata"]["generateName"])


def test_a_docker_container_gets_its_accelerators():
    from docker.types import HostConfig
    from prefect_docker.worker import DockerWorkerJobConfiguration

    gpu, npu = (
        HostConfig("1.45", **rendered(DockerWorkerJobConfiguration, f"docker-{name}").container_create_kwargs)
        for name in ("nvidia", "intel-npu")
    )
    assert gpu["DeviceRequests"][0]["Driver"] == "nvidia"
    assert gpu["ShmSize"] == 16 * 2**30
    assert npu["Devices"][0]["PathOnHost"] == "/dev/accel/accel0"
    assert npu["GroupAdd"] == ["992"]
