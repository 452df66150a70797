"""What passes between a parent process and its worker."""

import importlib
import sys
import typing

import pytest

from prefect_evals.engines.process import run_job
from prefect_evals.engines.registry import ENGINES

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
