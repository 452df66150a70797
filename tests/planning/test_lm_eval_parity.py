"""Parity with the real lm-eval, on four rows of each built-in. `benchmarks/parity.py` measures it on public rows."""

import pytest
import standard_data
from lm_eval_parity import NAMES, Setting, require_parity, run_ours, save_noise

pytestmark = pytest.mark.engines

SOME_SHOTS = {"mmlu": 2, "arc_easy": 2, "hellaswag": 2, "winogrande": 2}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    noise = save_noise(tmp_path_factory.mktemp("noise"))
    return Setting(standard_data.own_data(), SOME_SHOTS, noise, noise)


@pytest.fixture(scope="module")
def ours(setting, tmp_path_factory):
    return run_ours(setting, tmp_path_factory.mktemp("parity"))


@pytest.mark.parametrize("chat", [False, True], ids=["plain", "chat"])
@pytest.mark.parametrize("name", NAMES)
def test_parity(setting, ours, name, chat):
    require_parity(setting, ours, name, chat)
