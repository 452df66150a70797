"""Start engines' processes from interpreters that have their libraries imported already.

Importing takes ten times as long as the work on a tiny or a scripted model. Each job still runs the real code
in a process of its own. Commands that tests start as processes start theirs as users do.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import standin
from filelock import FileLock
from project import wait_for

from prefect_evals.engines import select
from prefect_evals.engines.process import WorkerProcess, run_job
from prefect_evals.engines.worker.messages import as_line
from prefect_evals.utils.processes import NO_USAGE_REPORTS

TESTS = Path(__file__).parent
_MODELS = [f"transformers.models.{name}.modeling_{name}" for name in ("auto", "llama", "gpt2")]
_TOKENIZERS = ["transformers.models.auto.tokenization_auto", "transformers.tokenization_utils_tokenizers"]
_WORKER = ["prefect_evals.engines.worker.main", "prefect_evals.engines.worker.loop"]
LIBRARIES = {
    "scripted": ["standin", "safetensors.numpy", *_WORKER],
    "tokenizers": ["-torch", *_TOKENIZERS],
    "torch": [*_MODELS, *_TOKENIZERS, "peft", "openvino_genai"],
    "export": [
        *_MODELS,
        "optimum.commands.optimum_cli",
        "optimum.exporters.openvino.__main__",
        "optimum.intel.openvino",
        "nncf.torch",
    ],
    "clients": [
        "openai",
        "openai.resources",
        "tritonclient.grpc.aio",
        "tokenizers",
        "httpcore2",
        "anyio._backends._asyncio",
    ],
    "vllm": ["vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker", "vllm_architectures", *_MODELS],
}


def warm_up_children(patch, folder, owner):
    """`folder` and `owner`, a process id, are the same for all of pytest's workers, so that they share the servers."""
    start = WorkerProcess.__init__

    def start_warm(child, python, job, *environment, **arguments):
        engine = arguments.get("options", {}).get("name")
        if (engine, job) == ("openvino", "serve"):
            arguments["options"] = _on_one_thread(arguments["options"])
        if kind := _kind(python, job, engine, arguments.get("traits")):
            python = _warm_interpreter(Path(folder), owner, kind, python)
        start(child, python, job, *environment, **arguments)

    patch.setattr(WorkerProcess, "__init__", start_warm)
    patch.setattr(select, "run_job", _describe_the_standin_here)


def _on_one_thread(options):
    """As OMP_NUM_THREADS does for torch. OpenVINO would pin a thread to each core, where they wait for each other."""
    if options["device"] != "CPU":
        return options
    return options | {"properties": {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False} | options["properties"]}


def _describe_the_standin_here(python, job, **arguments):
    """It reads only the environment, and hundreds of runs would each start a process for that."""
    if not (python.endswith("python-standin") and os.path.exists(python)):
        return run_job(python, job, **arguments)
    return json.loads(as_line(standin.describe(arguments["options"], arguments["is_prebuilt"])))


def _kind(python, job, engine, traits):
    if python.endswith("python-standin") and os.path.exists(python):
        return "scripted"
    if python.endswith("python-tensorrt_standin"):
        return None if job == "describe" else "torch"
    if python == os.environ.get("VLLM_PYTHON"):
        return None if job == "save_tokenizer" else "vllm"
    if python != sys.executable or job == "tools" or engine == "function":
        return None
    if engine in ("openai", "triton"):
        return "clients"
    if job == "describe":
        asks_the_engine = traits and (traits.quantization or traits.model_type not in ("llama", "gpt2"))
        return {"openvino": "export", "transformers": "torch"}.get(engine) if asks_the_engine else None
    return {"save_tokenizer": "tokenizers", "build": "export"}.get(job, "torch")


def _warm_interpreter(folder, owner, kind, python):
    name, script = kind, []
    if python.endswith(("python-standin", "python-tensorrt_standin")):
        python, script = sys.executable, [TESTS / f"{python.rpartition('python-')[2]}.py"]
    if kind == "scripted":  # It holds our own modules, which a suite that runs on the wheel must take from there.
        name += hashlib.sha256(python.encode()).hexdigest()[:6]
    address, wrapper = folder / f"{name}.socket", folder / f"python-{name}-{len(script)}"
    with FileLock(folder / f"{name}.lock"):
        if not address.exists():
            _start_server(python, address, owner, LIBRARIES[kind])
        if not wrapper.exists():
            client = shlex.join(map(str, [sys.executable, "-I", "-S", TESTS / "fork_client.py", address, *script]))
            subprocess.run(
                ["install", "/dev/stdin", wrapper], input=f'#!/bin/sh\nexec {client} "$@"\n', text=True, check=True
            )
    return str(wrapper)


def _start_server(python, address, owner, libraries):
    with (log := address.with_suffix(".log")).open("w") as output:
        server = subprocess.Popen(
            [python, TESTS / "fork_server.py", address, str(owner), *libraries],
            env=os.environ | NO_USAGE_REPORTS,
            cwd=address.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    wait_for(lambda: address.exists() or server.poll() is not None, 600)
    assert address.exists(), log.read_text()
