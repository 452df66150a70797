import atexit
import functools
import http.server
import logging
import os
import shutil
import tempfile
import threading

import pytest

# Prefect reads its settings on import. The tests get a home and a cache of their own, and never a real server.
_HOME = tempfile.mkdtemp(prefix="prefect-evals-tests-")
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
os.environ.update(
    PREFECT_HOME=f"{_HOME}/prefect",
    PREFECT_API_URL="",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    PREFECT_EVALS_CACHE=f"{_HOME}/cache",
    HF_DATASETS_CACHE=f"{_HOME}/datasets",
    NLTK_DATA=f"{_HOME}/nltk",
    # At the low priority that Ray gives them, its workers take minutes to start beside another suite.
    RAY_worker_niceness="0",
)
# Without this folder, lm-eval's IFEval tries a download.
os.makedirs(f"{_HOME}/nltk/tokenizers/punkt_tab")
pytest.register_assert_rewrite("cluster", "conformance", "deciding", "deployed", "project")

from conformance import EVERY_ENGINE, Subject  # noqa: E402
from deployed import cluster, team  # noqa: E402, F401
from project import Project  # noqa: E402
from seaweed import s3, seaweed  # noqa: E402, F401
from triton_server import triton  # noqa: E402, F401
from vllm_server import vllm_server  # noqa: E402, F401


@pytest.fixture(autouse=True)
def _no_charts(request, monkeypatch):
    """Drawing them in each of hundreds of runs would take minutes."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("prefect_evals.reporting.charts.as_svg", lambda chart: "")


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # A command's log handler must not outlive the standard error that this test gave it.
    monkeypatch.setattr(logging.getLogger("prefect_evals"), "handlers", [])
    return Project(tmp_path, capsys)


@pytest.fixture(scope="module", params=EVERY_ENGINE)
def engine(request):
    return Subject(request.param, request.getfixturevalue)


@pytest.fixture
def web_root(tmp_path):
    """A folder, and the loopback URL that serves it."""
    folder = tmp_path / "web"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
