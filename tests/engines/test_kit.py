"""The kit that users run on their own hardware."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from prefect_evals.engines.base import ALL_SETTINGS
from prefect_evals.engines.registry import ENGINES

KIT = Path(__file__).parents[1] / "kit"
ABSENT = ("prefect", "pydantic", "pyarrow", "datasets", "scipy", "peft", "accelerate", "sklearn", "torchvision")


def test_its_copy_of_the_engines_defaults_is_current():
    location = importlib.util.spec_from_file_location("kit_engines", KIT / "engines.py")
    kit = importlib.util.module_from_spec(location)
    location.loader.exec_module(kit)
    forms = [{"name": name} for name in ("transformers", "openvino", "vllm")]
    for form in [*forms, {"name": "openvino", "device": "NPU"}, {"name": "tensorrt-llm", "backend": "pytorch"}]:
        options = ENGINES[form["name"]].model_validate(form)
        engine = kit.Engine({"python": None} | kit.DEFAULTS[form["name"]] | form)
        assert engine.options == options.for_worker()
        assert engine.refused_settings == ALL_SETTINGS - set(options.capabilities.settings)


@pytest.mark.engines
def test_it_checks_and_times_an_engine_with_none_of_the_products_dependencies(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT!r}))")
    flags = ["--engines", "transformers", "tensorrt-llm", "--families", "llama3", "--size", "tiny"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ran = subprocess.run([sys.executable, KIT, *flags], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    report = (tmp_path / "kit-report.md").read_text()
    assert "tensorrt-llm did not run" in report
    assert "| transformers on cpu | 34 of 34 |" in report
    assert "| Llama 3 | yes |" in report
    assert report.count("| transformers' ") == 3
    assert "did not run (" not in report
