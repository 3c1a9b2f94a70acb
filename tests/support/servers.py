"""Real servers on loopback: Qdrant, and our own service."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import RELEASE_CHECK


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


def finished(client, job):
    return wait_until(lambda: (now := client.get(f"/jobs/{job['id']}").json())["state"] in ("done", "failed") and now)


def upload(client, name, data, **form):
    return finished(
        client, client.post("/documents", files={"files": (name, data)}, data=form).raise_for_status().json()
    )


class Qdrant:
    """One node, with strict mode on for every collection."""

    KEY = "test-key"

    def __init__(self, folder, cluster=False, join=None):
        if not (binary := shutil.which("qdrant")):
            (pytest.fail if RELEASE_CHECK else pytest.skip)("needs a Qdrant server: put `qdrant` on PATH")
        folder.mkdir(exist_ok=True)
        port, self.grpc_port, peer_port = free_port(), free_port(), free_port()
        self.url, self.peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
        strict = "STORAGE__COLLECTION__STRICT_MODE__"
        settings = {
            "SERVICE__HOST": "127.0.0.1",
            "SERVICE__HTTP_PORT": port,
            "SERVICE__GRPC_PORT": self.grpc_port,
            "SERVICE__API_KEY": self.KEY,
            "TELEMETRY_DISABLED": "true",
            "CLUSTER__ENABLED": str(cluster).lower(),
            "CLUSTER__P2P__PORT": peer_port,
            f"{strict}ENABLED": "true",
            f"{strict}UNINDEXED_FILTERING_RETRIEVE": "false",
            f"{strict}UNINDEXED_FILTERING_UPDATE": "false",
            f"{strict}MAX_PAYLOAD_INDEX_COUNT": 100,
        }
        environment = os.environ | {f"QDRANT__{name}": str(value) for name, value in settings.items()}
        arguments = ["--uri", self.peer_url] * cluster + (["--bootstrap", join.peer_url] if join else [])
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen([binary, *arguments], cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            wait_until(lambda: httpx.get(f"{self.url}/readyz").is_success)
        except BaseException:
            self.kill()
            raise
        self.options = {"location": self.url, "api_key": self.KEY, "grpc_port": self.grpc_port}

    def kill(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def serving(index, **settings):
    """Yield the URL of the service over this index."""
    import uvicorn

    from colpali_rag.service import ServiceConfig, create_app

    port = free_port()
    app = create_app(index, ServiceConfig(**settings))
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()
