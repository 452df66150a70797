"""A stand-in for the models' side of the Hugging Face Hub, on loopback. The real client talks to it."""

import hashlib
import http.server
import json
import re
from urllib.parse import unquote, urlsplit

import pytest
from loopback import in_a_thread


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.calls.append((self.command, path))
        if hub.error and re.search(hub.error[0], path):
            self.reply(hub.error[1])
        elif listed := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path):
            self.list(listed[1], listed[2] or "main")
        else:
            self.give(*re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path).groups())

    do_HEAD = do_GET

    def list(self, name, revision):
        hub = self.server
        commit = hub.branches.get((name, revision))
        if hub.lists_commits and revision in hub.files:
            commit = revision
        if not commit:
            is_known = any(repository == name for repository, _ in hub.branches)
            return self.reply(404, **{"X-Error-Code": "RevisionNotFound" if is_known else "RepoNotFound"})
        siblings = []
        for path, content in hub.files[commit].items():
            lfs = {"lfs": {"size": 1, "sha256": sha256(content), "pointerSize": 1}}
            siblings.append({"rfilename": path} | (lfs if path.endswith(".safetensors") else {}))
        self.reply(200, json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode())

    def give(self, name, revision, path):
        commit = self.server.branches.get((name, revision), revision)
        content = self.server.files[commit][path]
        self.reply(200, content, **{"X-Repo-Commit": commit, "ETag": f'"{sha256(content)}"'})

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    """Like some mirrors, it lists branches only, unless `lists_commits`. `error` is a pattern of paths and a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.branches = {}
        self.files = {}
        self.calls = []
        self.error = None
        self.lists_commits = False

    def push(self, name, folder, branch="main"):
        """Return the commit."""
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = self.branches[name, branch] = sha256(repr(sorted(files.items())).encode())[:40]
        self.files[commit] = files
        return commit

    def downloads(self):
        return sorted(path.split("/", 5)[5] for method, path in self.calls if method == "GET" and "/resolve/" in path)


@pytest.fixture
def hub_models(tmp_path, monkeypatch):
    """With an empty cache of Hugging Face's."""
    from huggingface_hub import constants

    with in_a_thread(Hub()) as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "huggingface"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        # As the commands and flows do. Otherwise the client makes a call of its own, unless an earlier test has.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield hub
