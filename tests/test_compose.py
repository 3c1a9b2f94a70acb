"""The Compose file's health checks, run outside their images against servers of our own."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from tests.support import ROOT
from tests.support.servers import Qdrant

SERVICES = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
PORTS = {"qdrant": "6333", "vllm": "8000"}


def healthy(service, port):
    kind, *command = SERVICES[service]["healthcheck"]["test"]
    assert kind == "CMD" and PORTS[service] in command[-1]
    command[-1] = command[-1].replace(PORTS[service], str(port))
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


@pytest.mark.parametrize(("service", "path"), [("qdrant", "/readyz"), ("vllm", "/health")])
def test_the_service_waits_until_each_is_ready(service, path):
    assert SERVICES["service"]["depends_on"][service] == {"condition": "service_healthy"}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == path else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        for status in (503, 200):
            threading.Thread(target=server.handle_request, daemon=True).start()
            assert healthy(service, server.server_port) == (status == 200)
    assert not healthy(service, server.server_port)


@pytest.mark.slow
def test_a_real_qdrant_is_healthy(tmp_path):
    node = Qdrant(tmp_path)
    try:
        assert healthy("qdrant", node.url.rpartition(":")[2])
    finally:
        node.kill()
