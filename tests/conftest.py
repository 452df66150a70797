import atexit
import functools
import gc
import http.server
import logging
import os
import runpy
import shutil
import tempfile

import pytest

# The tests get a home and a cache of their own, and never a real server. pytest's workers inherit the first process's,
# and .ci/run gives all its suites one.
if "TESTS_HOME" not in os.environ:
    os.environ.update(TESTS_HOME=tempfile.mkdtemp(prefix="prefect-evals-tests-"), TESTS_OWNER=str(os.getpid()))
    atexit.register(shutil.rmtree, os.environ["TESTS_HOME"], ignore_errors=True)
_HOME = os.environ["TESTS_HOME"]
# Prefect reads its settings on import.
os.environ.update(
    PREFECT_HOME=f"{_HOME}/prefect-{os.getpid()}",
    PREFECT_API_URL="",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    PREFECT_EVALS_CACHE=f"{_HOME}/cache",
    HF_DATASETS_CACHE=f"{_HOME}/datasets",
    NLTK_DATA=f"{_HOME}/nltk",
    # The workers share the cores, so more threads would only spin.
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    # At the low priority that Ray gives them, its workers take minutes to start beside another suite.
    RAY_worker_niceness="0",
)
_STARTUP = os.path.join(os.path.dirname(__file__), "support", "startup")
runpy.run_path(f"{_STARTUP}/sitecustomize.py")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), _STARTUP]))
# Otherwise each of a thousand child processes would compile our modules.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Without this folder, lm-eval's IFEval tries a download.
os.makedirs(f"{_HOME}/nltk/tokenizers/punkt_tab", exist_ok=True)
pytest.register_assert_rewrite("cluster", "conformance", "deciding", "deployed", "lm_eval_parity", "project")

from conformance import EVERY_ENGINE, Subject  # noqa: E402
from deployed import cluster, team  # noqa: E402, F401
from llama_server import llama_server  # noqa: E402, F401
from loopback import in_a_thread  # noqa: E402
from project import Project  # noqa: E402
from scripted_hub import hub_models  # noqa: E402, F401
from seaweed import s3, seaweed  # noqa: E402, F401
from thread_pool import pool  # noqa: E402, F401
from triton_server import triton  # noqa: E402, F401
from vllm_server import vllm_server  # noqa: E402, F401
from warm import warm_up_children  # noqa: E402

# By marker, the tests that share a server, and so a worker. Others are dealt out by file.
_SHARING = {"pools": "cluster", "s3": "cluster", "vllm": "vllm", "triton": "triton", "server": "prefect"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        shared = [group for marker, group in _SHARING.items() if item.get_closest_marker(marker)]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))
        if "engine" in item.fixturenames:
            item.add_marker(pytest.mark.conformance)


def pytest_collection_finish():
    # Everything has been imported, and no later collection of garbage need go through it.
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _warm_children():
    with pytest.MonkeyPatch.context() as patch:
        warm_up_children(patch, _HOME, os.environ["TESTS_OWNER"])
        yield


@pytest.fixture(scope="module", autouse=True)
def _no_charts(request):
    """Drawing them in each of hundreds of runs would take minutes."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("charts"):
            patch.setattr("prefect_evals.results.report.charts.as_svg", lambda chart: "")
        yield


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # A command's log handler must not outlive the standard error that this test gave it.
    monkeypatch.setattr(logging.getLogger("prefect_evals"), "handlers", [])
    return Project(tmp_path, capsys, monkeypatch)


@pytest.fixture
def server_url():
    """The temporary server on which this process runs flows."""
    from prefect.settings import get_current_settings

    from prefect_evals.tasks.temporary_server import on_a_server

    with on_a_server():
        return get_current_settings().api.url


@pytest.fixture(scope="module", params=EVERY_ENGINE)
def engine(request):
    return Subject(request.param, request.getfixturevalue)


@pytest.fixture
def web_root(tmp_path):
    """A folder, and the loopback URL that serves it."""
    folder = tmp_path / "web"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with in_a_thread(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as server:
        yield folder, server.url
