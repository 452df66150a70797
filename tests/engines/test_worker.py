"""What passes between a parent process and its worker."""

import contextlib
import importlib
import sys
import typing

import psutil
import pytest
from project import has_ended, wait_for

from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import ENGINES
from prefect_evals.errors import EngineError

URLS = {"openai": "http://localhost/v1", "triton": "localhost:8001"}


@pytest.mark.parametrize("name", ENGINES)
def test_the_workers_type_for_the_options_has_the_keys_that_it_is_given(name):
    options = ENGINES[name].model_validate({"url": URLS[name]} if name in URLS else {})
    worker_module = importlib.import_module(options.worker_module)
    declared = typing.get_type_hints(worker_module.describe)["options"].__annotations__
    # `EngineInfo` adds the identity, once the engine has described itself.
    assert declared.keys() - {"identity"} == options.for_worker("served").keys()


def test_an_interpreters_banner_is_no_message_even_in_json(tmp_path):
    python = tmp_path / "python"
    python.write_text(f"""#!/bin/sh\necho Welcome\necho '{{"level": "info"}}'\nexec "{sys.executable}" "$@"\n""")
    python.chmod(0o755)
    options = ENGINES["openvino"]()
    reply = run_job(
        str(python), "describe", module=options.worker_module, options=options.for_worker(), is_prebuilt=True
    )
    assert reply["identity"]["name"] == "openvino"


FAILING_ENGINE = """
import os, subprocess, sys

def describe(options, is_prebuilt):
    child = subprocess.Popen(["sleep", "600"], close_fds=False)
    open(options["pid"], "w").write(str(child.pid))
    print("(Worker_TP1 pid=7) ERROR 01-02 03:04:05 [executor.py:9] ValueError: not enough memory", file=sys.stderr)
    if options["dies"]:
        os.kill(os.getpid(), 9)
    raise Exception("a worker failed")
"""


@pytest.mark.parametrize("dies", [False, True])
def test_a_failure_names_its_workers_error_and_leaves_no_process(tmp_path, monkeypatch, dies):
    (tmp_path / "failing_engine.py").write_text(FAILING_ENGINE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    options = {"name": "failing", "pid": tmp_path / "pid", "dies": dies}
    with pytest.raises(EngineError, match="ValueError: not enough memory"):
        run_job(sys.executable, "describe", module="failing_engine", options=options, is_prebuilt=False)
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        wait_for(lambda: has_ended(child), 30)
