"""Keys with scopes, on every route."""

import json
import mimetypes
from contextlib import ExitStack

import httpx
import pytest

from colpali_rag import InputError, Page
from colpali_rag.service import ServiceConfig, create_app
from tests.support.colours import pdf, picture
from tests.support.servers import finished, serving, upload

pytestmark = pytest.mark.slow

KEYS = {
    "acme-key": {"scope": {"tenant": "acme"}, "write": True},
    "globex-key": {"scope": {"tenant": "globex"}, "write": True},
    "acme-reader": {"scope": {"tenant": {"$in": ["acme"]}}},
    "reader": {"write": False},
}
THEIRS = "globex/secret.pdf"
PAGE = {"page_id": f"{THEIRS}#page=1"}
# What acme sends to get at globex's document, and the status that it must get.
ATTEMPTS = {
    "GET /info": ({}, 200),
    "POST /search": (
        {"json": {"query": "w2", "mode": "hybrid", "where": {"$or": [{"tenant": "globex"}, {"page_number": 1}]}}},
        200,
    ),
    "POST /ask": ({"json": {"question": "2", "neighbours": 1}}, 200),
    "GET /documents": ({}, 200),
    "GET /count": ({"params": {"where": '{"tenant": "globex"}'}}, 200),
    "POST /documents/delete": ({"json": {"where": {"tenant": "globex"}}}, 200),
    "POST /documents": ({"files": {"files": (THEIRS, pdf(3))}}, 202),
    "GET /documents/pages": ({"params": {"source": THEIRS}}, 404),
    "GET /documents/original": ({"params": {"source": THEIRS}}, 404),
    "DELETE /documents": ({"params": {"source": THEIRS}}, 404),
    "PATCH /documents": ({"params": {"source": THEIRS}, "json": {"metadata": {"a": 1}}}, 404),
    "GET /jobs/{job_id}": ({}, 404),
    "POST /extract": ({"json": {"fields": {"a": ""}, "where": {"tenant": "globex"}}}, 404),
    "POST /jobs/{job_id}/cancel": ({}, 404),
    "GET /jobs/{job_id}/csv": ({}, 404),
    "GET /pages": ({"params": PAGE}, 404),
    "GET /pages/image": ({"params": PAGE}, 404),
    "GET /pages/crop": ({"params": {**PAGE, "left": 0, "top": 0, "right": 1, "bottom": 1}}, 404),
    "GET /pages/words": ({"params": PAGE}, 404),
    "GET /pages/find": ({"params": {**PAGE, "text": "w2"}}, 404),
    "GET /pages/heatmap": ({"params": {**PAGE, "query": "2"}}, 404),
    "GET /pages/regions": ({"params": {**PAGE, "query": "2"}}, 404),
    "POST /verify": ({}, 403),
    "POST /repair": ({}, 403),
    "GET /collections": ({}, 403),
    "DELETE /collections": ({"params": {"name": "pages"}}, 403),
    "GET /metrics": ({}, 403),
    # These hold nothing of any document.
    "GET /health": ({}, 200),
    "GET /model": ({}, 200),
    "GET /model/layout": ({"params": {"width": 9, "height": 9}}, 409),
    "POST /model/words": ({"json": {"query": "1"}}, 200),
    "POST /embeddings": ({"json": {"queries": ["1"]}}, 200),
}
ONLY_READ = {"POST /search", "POST /ask", "POST /verify", "POST /model/words", "POST /embeddings"}
ONLY_READ |= {"POST /extract", "POST /jobs/{job_id}/cancel"}


@pytest.fixture
def as_key(index, llm):
    index.add(pdf(1), name="acme/own.pdf", metadata={"tenant": "acme"})
    index.add(pdf(2, 2), name=THEIRS, metadata={"tenant": "globex"})
    with ExitStack() as stack:
        url = stack.enter_context(serving(index, api_key="root", keys=KEYS, base_url=llm.url, llm="vlm"))
        yield lambda key: stack.enter_context(
            httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120)
        )


def listed(client):
    return {document["source"]: document["metadata"] for document in client.get("/documents").json()}


def test_a_scope_holds_on_every_route(as_key, index, llm):
    acme = as_key("acme-key")
    acme.headers["X-Request-ID"] = "one-for-all"
    routes = [
        f"{method.upper()} {path}" for path, its in acme.get("/openapi.json").json()["paths"].items() for method in its
    ]
    assert sorted(routes) == sorted(ATTEMPTS), "Say what a scoped key gets from each new route."
    job = upload(as_key("globex-key"), "second.pdf", pdf(4))
    before = index.documents({"tenant": "globex"})

    for route in sorted(routes, key=lambda each: each == "POST /documents"):
        method, path = route.replace("{job_id}", job["id"]).split()
        request, status = ATTEMPTS[route]
        response = acme.request(method, path, **request)
        assert response.status_code == status, route
        assert status in (202, 404) or not any(word in response.text for word in ("globex", "sheet w2")), route
        if status == 404 and "params" in request:
            absent = json.loads(json.dumps(request).replace("secret", "absent"))
            assert acme.request(method, path, **absent).text == response.text.replace("secret", "absent"), route
        if method != "GET" and route not in ONLY_READ:
            assert all(
                as_key(key).request(method, path, **request).status_code == 403 for key in ("reader", "acme-reader")
            )
        if route != "GET /health":
            assert as_key("wrong").request(method, path, **request).status_code == 401, route

    assert "secret" not in json.dumps(llm.requests) and index.documents({"tenant": "globex"}) == before


def test_an_extraction_reads_its_scope_and_is_seen_by_that_alone(as_key, llm):
    llm.script = ["{}"]
    job = finished(as_key("globex-key"), as_key("globex-key").post("/extract", json={"fields": {"a": ""}}).json())
    assert [row["source"] for row in job["rows"]] == [THEIRS]
    acme, path = as_key("acme-key"), f"/jobs/{job['id']}"
    resuming = acme.post("/extract", json={"fields": {"a": ""}, "resume": job["id"]})
    replies = [acme.get(path), acme.get(f"{path}/csv"), acme.post(f"{path}/cancel"), resuming]
    assert {reply.status_code for reply in replies} == {404}


def test_a_key_reaches_and_counts_its_own(as_key):
    for key in ("acme-key", "acme-reader"):
        client = as_key(key)
        info = client.get("/info").json()
        assert (info["documents"], info["pages"], client.get("/count").json()) == (1, 1, {"pages": 1})
        assert client.get("/documents/original", params={"source": "own.pdf"}).content == pdf(1)
        assert client.get("/documents/original", params={"source": "own.pdf", "exact": True}).status_code == 404
        assert client.get("/pages/image", params={"page_id": "acme/own.pdf#page=1"}).is_success
    assert len(listed(as_key("reader"))) == 2 and as_key("reader").post("/verify").is_success
    assert as_key("acme-key").post("/documents/delete", json={"where": {}}).status_code == 400


def test_two_tenants_upload_one_name_and_neither_learns_of_the_other(as_key, index):
    acme, globex = as_key("acme-key"), as_key("globex-key")
    first = upload(globex, "annual.pdf", pdf(5))
    (source,) = first["files"]
    for name in ("annual.pdf", source, THEIRS):
        (added,) = upload(acme, name, pdf(6), metadata='{"year": 2025}')["report"]["added"]
        assert added["reason"] is None and listed(acme)[added["source"]] == {"year": 2025, "tenant": "acme"}
    assert index.original(source) == pdf(5) and index.original(THEIRS) == pdf(2, 2)

    for name in ("annual.pdf", "acme/own.pdf"):
        assert "Replaced" in upload(acme, name, pdf(7))["report"]["added"][0]["reason"]
    assert len(listed(acme)) == 4 and as_key("root").get(f"/jobs/{first['id']}").is_success
    assert acme.delete("/documents", params={"source": "annual.pdf"}).json()["metadata"]["year"] == 2025
    assert acme.delete("/documents", params={"source": "annual.pdf"}).status_code == 404


def test_a_document_that_has_been_given_away_cannot_be_replaced(as_key, index):
    (source,) = upload(as_key("acme-key"), "a.pdf", pdf(5))["files"]
    index.update_metadata(source, {"tenant": "globex"})
    assert upload(as_key("acme-key"), "a.pdf", pdf(6))["state"] == "done" and index.original(source) == pdf(5)


@pytest.mark.parametrize("metadata", [{"tenant": "globex"}, {"tenant": ["acme", "globex"]}, {"tenant.x": 1}])
def test_a_key_cannot_move_a_document_out_of_its_scope(as_key, metadata):
    acme = as_key("acme-key")
    own = {"source": "acme/own.pdf"}
    assert acme.patch("/documents", params=own, json={"metadata": metadata}).status_code == 403
    sent = acme.post("/documents", files={"files": ("a.pdf", pdf(3))}, data={"metadata": json.dumps(metadata)})
    assert sent.status_code == 403
    replaced = acme.patch("/documents", params=own, json={"metadata": {"year": 1}, "merge": False})
    assert replaced.json()["metadata"] == {"year": 1, "tenant": "acme"}


def test_a_document_that_is_partly_in_scope_shows_only_those_pages(as_key, index):
    tenants = enumerate(["acme", "globex"], 1)
    index.add_pages(Page("both", n, metadata={"tenant": tenant}, loader=picture(n).copy) for n, tenant in tenants)
    acme = as_key("acme-key")
    assert acme.get("/documents/pages", params={"source": "both"}).json() == [1]
    assert acme.get("/pages", params={"page_id": "both#page=2"}).status_code == 404
    assert acme.delete("/documents", params={"source": "both"}).status_code == 403


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"": {}},
        {"root": {}},
        {"s3cret": {"scopes": {"tenant": "a"}}},
        {"s3cret": {"scope": {}}},
        {"s3cret": {"scope": {"a": {"$like": 1}}}},
        {"s3cret": {"write": "false"}},
        {"s3cret": {"scope": {"tenant": {"$in": ["a", "b"]}}, "write": True}},
        {"s3cret": {"scope": {"source": "a.pdf"}, "write": True}},
        {"s3cret": "acme"},
    ],
)
def test_keys_that_cannot_be_honoured_are_refused_at_once(library, keys):
    with pytest.raises(InputError, match="keys") as refusal:
        create_app(library, ServiceConfig(api_key="root", keys=keys))
    assert "s3cret" not in str(refusal.value)


def test_routes_take_a_source_exactly(connect, index):
    index.add(pdf(1), name="globex/acme/a.pdf")
    client = connect()
    for method, path in (("GET", "/pages"), ("GET", "/original"), ("PATCH", ""), ("DELETE", "")):
        for source, status in (("acme/a.pdf", 404), ("globex/acme/a.pdf", 200)):
            body = {"json": {"metadata": {}}} if method == "PATCH" else {}
            sent = client.request(method, f"/documents{path}", params={"source": source, "exact": "true"}, **body)
            assert sent.status_code == status


def test_the_web_pages_code_has_its_type_whatever_the_registry_says(connect, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    client = connect()
    types = [client.get(f"/static/app.{suffix}").headers["content-type"] for suffix in ("js", "css")]
    assert [each.partition(";")[0] for each in types] == ["text/javascript", "text/css"]
