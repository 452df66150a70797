"""`export --hub`, through the real client, against a stand-in for the Hub's API on loopback."""

import base64
import http.server
import json
from pathlib import Path
from unittest import mock

import pytest
from loopback import in_a_thread
from project import questions


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Bearer hf_right":
            self.answer({"error": "Invalid credentials"}, 401)
        else:
            self.answer([{"type": "file", "path": path, "size": 1, "oid": "0"} for path in self.server.files])

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("validate-yaml"):
            self.answer({})
        elif self.headers["Authorization"] != "Bearer hf_right":
            self.answer({"error": "Invalid credentials"}, 401)
        elif self.path.endswith("/repos/create"):
            hub.created = json.loads(body)
            self.answer({"url": f"{hub.url}/datasets/team/results"})
        elif "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer({"files": [{"path": file["path"], **modes} for file in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    hub.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del hub.files[line["value"]["path"]]
            self.answer({"commitUrl": f"{hub.url}/datasets/team/results/commit/abc", "commitOid": "abc"})
        else:
            hub.tags[json.loads(body)["tag"]] = self.path.rpartition("/")[2]
            self.answer({})

    def answer(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def hub(monkeypatch):
    with in_a_thread(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as server:
        server.files, server.tags = {}, {}
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_right")
        yield server


def test_a_version_replaces_the_last_and_gets_a_tag(project, hub):
    summary = project.run(questions(2))
    hub.files |= {"manifest.json": b"{}", "rows/part-00001.parquet": b"old"}
    assert project.cli("export", "demo", "--hub", "team/results")[0] == 0
    stored = {str(path.relative_to(summary["uri"])): path.read_bytes() for path in Path(summary["uri"]).rglob("*.*")}
    del stored["requests.parquet"]
    assert hub.files == stored
    assert hub.tags == {summary["version"]: "abc"}
    assert hub.created.get("private") or hub.created["visibility"] == "private"


def test_what_is_refused(project, hub, monkeypatch):
    def refusal(*flags):
        status, _, log = project.cli("export", "demo", *flags)
        assert status == 2
        assert "hf_wrong" not in log
        assert hub.tags == {}
        return log

    summary = project.run(questions(1))
    assert "--output" in refusal()
    hub.files["train.csv"] = b"theirs"
    assert "holds other data" in refusal("--hub", "team/results")
    assert "OWNER/NAME" in refusal("--hub", "a/b/c/d")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "set HF_TOKEN" in refusal("--hub", "team/results")
    # From its release 2, the client's errors are neither httpx's nor an OSError.
    monkeypatch.setattr("huggingface_hub.HfApi.create_repo", mock.Mock(side_effect=Exception("no connection")))
    assert "no connection" in refusal("--hub", "team/results")
    next(Path(summary["uri"], "rows").iterdir()).write_bytes(b"")
    assert "missing or damaged" in refusal("--hub", "team/results")
