"""Web servers, buckets and the Hub, where their libraries' defaults are not what a user expects."""

import http.server
import logging
import mimetypes
import socket
import time
import uuid
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from loopback import in_a_thread
from prefect.settings import PREFECT_API_URL, temporary_settings

from prefect_evals import InputError
from prefect_evals.dataset.sources import find_files
from prefect_evals.flows import lanes
from prefect_evals.models.download import fetch, fetch_file
from prefect_evals.models.files import WEIGHT_FILES, Wanted
from prefect_evals.models.model import weights_digest
from prefect_evals.utils import paths, retry

WANTED = ["additional_chat_templates/tool_use.jinja", "config.json", "model.safetensors"]
UNWANTED = ["additional_chat_templates/notes.json", "model_old/a.safetensors", "onnx/config.json"]


class Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.pages.get(self.path, self.server.otherwise)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web():
    with in_a_thread(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pages)) as server:
        server.pages, server.otherwise = {}, (404, b"")
        yield server


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_a_models_further_chat_templates_are_fetched_and_are_not_its_weights(web_root, tmp_path, hub_models):
    for name in WANTED + UNWANTED:
        (web_root[0] / name).parent.mkdir(exist_ok=True)
        (web_root[0] / name).write_text("{}")
        MemoryFileSystem().pipe_file(f"/{tmp_path.name}/{name}", b"{}")
    hub_models.push("team/model", web_root[0])
    for location in ("team/model", web_root[1], f"memory://{tmp_path.name}"):
        folder = fetch(location, None, Wanted(WEIGHT_FILES)).path
        assert files_in(folder) == WANTED
    (web_root[0] / WANTED[0]).unlink()
    assert weights_digest(folder, {}) == weights_digest(web_root[0], {})


def test_a_download_has_no_time_limit_and_follows_a_proxy(web, monkeypatch):
    web.pages["http://127.0.0.1:1/data.csv"] = 200, b"by proxy"
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", web.url)
    fs, path = paths.filesystem("http://127.0.0.1:1/data.csv")
    limits = fs.client_kwargs["timeout"]
    assert limits.total is None
    assert limits.sock_read > 0
    assert fs.cat_file(path) == b"by proxy"


@pytest.mark.parametrize("status", [401, 403, 503])
def test_a_refusal_is_no_missing_file(web, status):
    with pytest.raises(InputError, match="Found no data"):
        find_files(f"{web.url}/data.csv")
    web.otherwise = status, b""
    for name in ("data.csv?token=secret", "*.csv"):
        with pytest.raises(InputError, match=f"Error: {status}") as refusal:
            find_files(f"{web.url}/{name}")
        assert "secret" not in str(refusal.value)
    with pytest.raises(InputError, match=f"Error: {status}"):
        fetch_file(f"{web.url}/a.safetensors", "adapter_config.json")


def test_a_server_that_refuses_what_it_lacks_still_gives_what_it_has(web):
    web.otherwise = 403, b""
    listing = 200, b'<a href="a.csv">a</a>'
    web.pages |= {"/a.safetensors?signed": (200, b"x"), "/d": listing, "/d/": listing, "/d/a.csv": (200, b"q")}
    assert fetch_file(f"{web.url}/a.safetensors?signed", "adapter_config.json").read_bytes() == b"x"
    assert find_files(f"{web.url}/d/*.csv") == [f"{web.url}/d/a.csv"]


def test_an_upload_keeps_its_content_type_and_warns_of_a_new_bucket(monkeypatch, caplog):
    class Buckets(MemoryFileSystem):
        protocol = "s3"
        made = content_type = None

        def makedirs(self, path, exist_ok):
            self.made = path

        def put_file(self, source, path):
            if not self.made:
                raise FileNotFoundError(path)
            self.content_type = mimetypes.guess_type(Path(source))[0]

    fs = Buckets(skip_instance_cache=True)
    monkeypatch.setattr(paths, "filesystem", lambda location: (fs, location.removeprefix("s3://")))
    monkeypatch.setattr(logging.getLogger("prefect_evals"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("prefect_evals"), "propagate", False)
    for _ in range(2):
        with paths.whole_file("s3://evlas/report.html") as scratch:
            scratch.write_text("")
    assert fs.content_type == "text/html"
    assert caplog.text.count("no bucket 'evlas', so it is being created") == 1


class AzureError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError("Forbidden: b/evals/o\nno access"), PermissionError),
        (AzureError(401), PermissionError),
        (AzureError(403), PermissionError),
        (AzureError(503), ConnectionError),
    ],
)
def test_a_buckets_refusal_is_no_outage(error, raised, monkeypatch):
    def call():
        raise error

    monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", '{"outage": 0.01}')
    with pytest.raises(raised):
        retry.patiently(MemoryFileSystem(), call)


def test_a_prefect_server_that_hangs_does_not_hold_up_a_lanes_heartbeat(monkeypatch):
    monkeypatch.setattr(lanes, "_REQUEST_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        start = time.monotonic()
        with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{silent.getsockname()[1]}/api"}):
            assert not lanes._has_ended(uuid.uuid4())
    assert time.monotonic() - start < 20
