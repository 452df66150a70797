"""Running servers on loopback, each on a free port of its own."""

import contextlib
import socket
import subprocess
import threading

from project import wait_for

from prefect_evals.utils.processes import Tether


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]


def start_logged(command, log, **options):
    with log.open("a") as output:
        return Tether(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)


def start_server(command, port, log, host="127.0.0.1", seconds=240, **options):
    """Return its `Tether`, once the port is open."""
    server = start_logged(command, log, **options)

    def is_up():
        assert server.process.poll() is None, log.read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    try:
        wait_for(is_up, seconds)
    except BaseException:
        server.end()
        raise
    return server


@contextlib.contextmanager
def in_a_thread(server):
    """Run one of `http.server`'s, which gets a `url`."""
    server.url = f"http://127.0.0.1:{server.server_port}"
    with server:
        # It notices a shutdown only between two polls.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class ModelServer:
    """A program with OpenAI's API. It has one model at a time, named `served`, and starts anew only for another."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.engine = {"name": "openai", "url": f"http://127.0.0.1:{self.port}/v1"}
        self._server = self._serving = None

    def start(self, model, flags):
        """Return its `Tether`."""
        raise NotImplementedError

    def serve(self, model, *flags):
        if (model, flags) != self._serving:
            self.stop()
            self._server, self._serving = self.start(model, flags), (model, flags)

    def stop(self):
        if self._server:
            self._server.end()
        self._server = self._serving = None
