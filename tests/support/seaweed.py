"""SeaweedFS as an S3 server on loopback."""

import contextlib
import json
import secrets
import shutil
import socket

import fsspec
import pytest
from project import wait_for, wait_for_port

from prefect_evals.utils.processes import Tether


class Seaweed:
    def __init__(self, folder, host="127.0.0.1"):
        assert shutil.which("weed"), "Put SeaweedFS's `weed` on the PATH, as .ci/run does."
        key, secret = secrets.token_hex(8), secrets.token_hex(16)
        identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with contextlib.ExitStack() as stack:
            ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names
            }
        self._port = ports["s3.port"]
        self._folder, self._host = folder, host
        self._command = [
            *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-s3", f"-s3.config={folder}/s3.json"),
            *("-s3.port.iceberg=0", f"-s3.ip.bind={host}", *(f"-{name}={port}" for name, port in ports.items())),
        ]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{host}:{self._port}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._server = Tether(self._command, cwd=self._folder, stdout=log, stderr=log)
        wait_for_port(self._server.process, self._port, self._folder / "log", host=self._host)

    def kill(self):
        self._server.end()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def bucket(self):
        """The file system, once the bucket `evals` takes writes. Our variables must be in the environment."""
        s3 = fsspec.filesystem("s3", use_listings_cache=False)

        def takes_writes():
            # The port opens before the server has a volume to write to.
            with contextlib.suppress(OSError):
                s3.makedirs("evals", exist_ok=True)
                s3.pipe("evals/ready", b"yes")
                return True

        wait_for(takes_writes)
        return s3


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def s3(seaweed):
    return seaweed.bucket()
