"""The Compose file's health checks, run outside their images against servers of our own."""

import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from colpali_rag.encoders.options import DEFAULT_MODEL
from tests.support import ROOT
from tests.support.servers import Qdrant

SERVICES = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
PORTS = {"qdrant": "6333", "vllm": "8000"}


def healthy(service, port):
    kind, *command = SERVICES[service]["healthcheck"]["test"]
    assert kind == "CMD" and PORTS[service] in command[-1]
    command[-1] = command[-1].replace(PORTS[service], str(port))
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


def default(value):
    return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", value)


def test_the_service_runs_the_default_model_on_the_gpu_under_an_init():
    service = SERVICES["service"]
    assert default(service["build"]["args"]["MODEL"]) == DEFAULT_MODEL
    assert default(service["environment"]["COLPALI_RAG_DEVICE"]) == "cuda" and service["init"]


def test_search_waits_for_qdrant_alone():
    assert SERVICES["service"]["depends_on"] == {"qdrant": {"condition": "service_healthy"}}


def test_every_image_is_pinned():
    images = [default(each["image"]) for each in SERVICES.values() if "image" in each]
    images += re.findall(r"^FROM (\S+)", (ROOT / "deploy" / "Dockerfile").read_text(), re.MULTILINE)
    assert len(images) == 3 and all(re.search(r":v?\d+\.\d+\.\d+", image) for image in images)


@pytest.mark.parametrize(("service", "path"), [("qdrant", "/readyz"), ("vllm", "/health")])
def test_each_is_healthy_once_it_is_ready(service, path):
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
