"""A stand-in for a server with OpenAI's API, on loopback, that does what a test tells it to."""

import contextlib
import http.server
import json
import socket
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit


class Call(NamedTuple):
    body: dict
    headers: dict
    moment: float

    @property
    def asked(self):
        return self.body["messages"][-1]["content"]


def said(text, finish_reason="stop", **choice):
    choice |= {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}, {}


def refused(status, message="no", headers=None, **error):
    return status, {"error": error | {"message": message}}, headers or {}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        listing = {"object": "list", "data": [{"id": name, "owned_by": "us"} for name in self.server.api.models]}
        self.reply(*((200, listing, {}) if urlsplit(self.path).path == "/v1/models" else refused(404)))

    def do_POST(self):
        api = self.server.api
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = Call(body, {name.lower(): value for name, value in self.headers.items()}, time.monotonic())
        api.calls.append(call)
        self.reply(*api.respond(call))

    def reply(self, status, content, headers):
        data = json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"content-type": "application/json", "content-length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def process_request(self, request, address):
        self.connections.append(request)
        super().process_request(request, address)

    def handle_error(self, request, address):
        """Clients hang up at their deadline, and tests cut connections."""


class ScriptedApi:
    def __init__(self, respond=lambda call: said("ok")):
        self.respond = respond
        self.models = ["bot"]
        self.calls = []
        self._port = 0

    def __enter__(self):
        """It starts again on the same port."""
        self._server = Server(("127.0.0.1", self._port), Handler)
        self._server.api = self
        self._server.connections = []
        self._port = self._server.server_port
        self.engine = {"name": "openai", "url": f"http://127.0.0.1:{self._port}/v1"}
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
