"""What only a Qdrant server has."""

import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from colpali_rag import InputError, PageIndex, StoreError
from colpali_rag.store.backends.base import ServerOptions
from colpali_rag.store.backends.qdrant_server import transport
from tests.support.colours import ColourEncoder, contents, pdf, vectors
from tests.support.servers import Qdrant, free_port, wait_until


@pytest.fixture
def client(qdrant):
    with closing(QdrantClient(qdrant["location"], api_key=qdrant["api_key"], check_compatibility=False)) as client:
        yield client


def test_the_layout(on_server, client):
    with PageIndex(**on_server, model=ColourEncoder(), shards=2, quantize=True) as index:
        index.add(pdf(1, 2), name="a.pdf")
        assert index.search("2")[0].score == pytest.approx(1, abs=1e-3)
    params = client.get_collection(on_server["collection"]).config.params
    visual = params.vectors["visual"]
    assert (params.shard_number, visual.on_disk, visual.hnsw_config.m, visual.datatype) == (2, True, 0, "float16")
    assert visual.quantization_config.scalar.type == "int8"
    assert len(str(client.scroll(on_server["collection"])[0][0].payload)) < 2000  # The image is elsewhere.


def test_a_callers_grpc_client_never_gets_wider_storage_than_float16(on_server, client):
    options = {"api_key": on_server["api_key"], "grpc_port": on_server["grpc_port"], "check_compatibility": False}
    with closing(QdrantClient(on_server["location"], prefer_grpc=True, **options)) as theirs:
        with PageIndex(theirs, collection=on_server["collection"], compression="compact") as index:
            index.add_vectors("a", [vectors(1)])
            assert not index.verify().failed
        visual = client.get_collection(on_server["collection"]).config.params.vectors["visual"]
    assert visual.datatype in ("float16", "turbo8")


def test_the_server_under_test_is_strict(on_server, client):
    with PageIndex(**on_server) as index:
        index.add_vectors("a", [vectors(1)])
    strict = client.get_collection(on_server["collection"]).config.strict_mode_config
    if not (strict and strict.enabled):
        pytest.skip("the server at QDRANT_URL does not have strict mode on")
    unindexed = models.Filter(must=[models.FieldCondition(key="label", match=models.MatchValue(value="1"))])
    with pytest.raises(UnexpectedResponse, match="Index required"):
        client.scroll(on_server["collection"], unindexed)


@pytest.mark.parametrize("taken", ["pages", "pages__images"])
def test_a_foreign_collection_is_left_alone(taken):
    client = QdrantClient(":memory:")
    client.create_collection(taken, models.VectorParams(size=4, distance="Dot"))
    with pytest.raises(StoreError, match="not made by colpali-rag"):
        PageIndex(client)
    assert [each.name for each in client.get_collections().collections] == [taken]


def test_a_wrong_key(on_server):
    if not on_server["api_key"]:
        pytest.skip("the server at QDRANT_URL takes no key")
    with pytest.raises(StoreError, match="api_key"):
        PageIndex(**on_server | {"api_key": "wrong"})


def test_without_grpc_rest_is_used(on_server, caplog):
    with PageIndex(**on_server | {"grpc_port": free_port()}) as index:
        index.add_vectors("a", [vectors(1)])
        assert index.count() == 1 and "using REST" in caplog.text


def test_no_server_and_an_old_one(mocker):
    mocker.patch("time.sleep")
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(StoreError, match="Check that it is running"):
        PageIndex(url)
    mocker.patch.object(QdrantClient, "info", return_value=models.VersionInfo(title="qdrant", version="1.12.4"))
    with pytest.raises(StoreError, match=r"1\.12\.4\. Upgrade it to 1\.16"):
        PageIndex(url)
    with pytest.raises(InputError, match="no credentials"):
        PageIndex(url.replace("//", "//user:secret@"))


@pytest.fixture
def tls_server(tmp_path, monkeypatch):
    """Starts an https server that tells its version as Qdrant does. Returns its port, and the keys that it is sent."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    def start():
        keys = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                keys.append(self.headers["api-key"])
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"title": "qdrant", "version": "1.18.3"}')

        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return server.server_port, keys

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("listening", [["web"], ["own"], ["own", "web"]], ids="+".join)
def test_https_without_a_port_finds_the_server(tls_server, monkeypatch, caplog, listening):
    servers = {name: tls_server() if name in listening else (free_port(), []) for name in ("own", "web")}
    monkeypatch.setattr(transport, "_REST_PORT", servers["own"][0])
    monkeypatch.setattr(transport, "_GRPC_PORT", free_port())
    monkeypatch.setitem(transport._WEB_PORTS, "https", servers["web"][0])
    transport.Transport("https://127.0.0.1", ServerOptions(api_key="key")).close()
    assert [name for name, (_, keys) in servers.items() if "key" in keys] == listening[:1]
    assert ("No gRPC" in caplog.text) == ("own" in listening)  # Beside a proxy, that port may be another server's.


def test_http_without_a_port_finds_the_server(on_server, monkeypatch):
    url = httpx.URL(on_server["location"])
    monkeypatch.setattr(transport, "_REST_PORT", free_port())
    monkeypatch.setitem(transport._WEB_PORTS, url.scheme, url.port)
    with PageIndex(**on_server | {"location": str(url.copy_with(port=None))}) as index:
        index.add_vectors("a", [vectors(1)])
    with PageIndex(**on_server) as index:
        assert index.count() == 1


def test_both_ports_are_named_if_neither_answers(monkeypatch, mocker):
    mocker.patch("time.sleep")
    own, web = free_port(), free_port()
    monkeypatch.setattr(transport, "_REST_PORT", own)
    monkeypatch.setitem(transport._WEB_PORTS, "https", web)
    with pytest.raises(StoreError, match=f"port {own}: .*port {web}: .*Check that it is running"):
        PageIndex("https://127.0.0.1")


@pytest.mark.parametrize("port", ["six", "99999"])
def test_a_malformed_port(port):
    with pytest.raises(InputError, match="host and port"):
        PageIndex(f"http://127.0.0.1:{port}")


def test_429_and_dropped_connections_are_retried_with_back_off(mocker):
    client, sleep = QdrantClient(":memory:"), mocker.patch("tenacity.nap.time.sleep")
    dropped = ResponseHandlingException(httpx.ReadError("reset"))
    faults = [ResourceExhaustedResponse("slow down", 7), dropped, dropped, mocker.DEFAULT]
    mocker.patch.object(client, "upsert", wraps=client.upsert, side_effect=faults + [mocker.DEFAULT] * 20)
    with PageIndex(client) as index:
        index.add_vectors("a", [vectors(1)])
        assert index.count() == 1
    waits = [call.args[0] for call in sleep.call_args_list]
    assert waits[0] == 7 and 0 < waits[1] <= waits[2]


def test_a_cluster_loses_nothing_when_a_node_is_killed(tmp_path):
    with ExitStack() as stack:
        nodes = []
        for number in range(3):
            nodes.append(Qdrant(tmp_path / str(number), cluster=True, join=nodes[0] if nodes else None))
            stack.callback(nodes[-1].kill)
        status = lambda: httpx.get(f"{nodes[0].url}/cluster", headers={"api-key": Qdrant.KEY})  # noqa: E731
        wait_until(lambda: len(status().json()["result"]["peers"]) == 3)
        options = {"model": ColourEncoder(), "image_size": 64}
        index = stack.enter_context(PageIndex(**nodes[0].options, **options, shards=3, replicas=2))
        reader = stack.enter_context(PageIndex(**nodes[1].options, **options))
        expected = {f"{n}.pdf": [3 * n, 3 * n + 1, 3 * n + 2] for n in range(24)}
        killed = threading.Event()

        def progress(now):
            if now.files_done >= 6 and not killed.is_set():
                nodes[2].kill()
                killed.set()

        with ThreadPoolExecutor(1) as pool:
            adding = pool.submit(index.add, [(name, pdf(*keys)) for name, keys in expected.items()], progress=progress)
            wait_until(lambda: killed.is_set() or adding.done())
            searches = 0
            while not adding.done():
                assert reader.search("4", 1)[0].page.id == "1.pdf#page=2"
                searches += 1
        assert len(adding.result().added) == len(expected) and searches
        assert contents(reader) == contents(index) == expected
