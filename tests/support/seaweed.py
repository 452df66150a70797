"""SeaweedFS as an S3 server on loopback."""

import contextlib
import json
import secrets
import shutil

import fsspec
import pytest
from loopback import free_ports, start_server
from project import wait_for


class Seaweed:
    def __init__(self, folder, host="127.0.0.1"):
        assert shutil.which("weed"), "Put SeaweedFS's `weed` on the PATH, as .ci/run does."
        key, secret = secrets.token_hex(8), secrets.token_hex(16)
        identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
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
        self._server = start_server(self._command, self._port, self._folder / "log", self._host, cwd=self._folder)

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
