import pytest

from tests.support.colours import write


@pytest.mark.own_folder
@pytest.mark.slow
def test_an_index_is_managed_over_http(connect, index, tmp_path):
    index.add([write(tmp_path / "a.pdf", 1, 2), write(tmp_path / "b.pdf", 3)], root=tmp_path)
    http = connect()
    where = {"where": '{"year": 2025}'}
    changed = http.patch("/documents", params={"source": "a.pdf"}, json={"metadata": {"year": 2025}})
    assert changed.json()["metadata"] == {"year": 2025}
    assert http.get("/count", params=where).json() == {"pages": 2}
    assert [each["source"] for each in http.get("/documents", params=where).json()] == ["a.pdf"]
    assert [each["source"] for each in http.get("/documents", params={"after": "a.pdf"}).json()] == ["b.pdf"]
    assert http.get("/count", params={"where": "{"}).is_client_error
    assert http.post("/documents/delete", json={"where": {}}).is_client_error
    removed = http.post("/documents/delete", json={"where": {"year": 2025}}).json()["removed"]
    assert [each["source"] for each in removed] == ["a.pdf"]

    assert http.get("/collections").json() == ["pages"]
    assert http.delete("/collections", params={"name": "other"}).is_client_error and index.count() == 1
    assert http.delete("/collections", params={"name": "pages"}).json() == {"dropped": "pages"}
    assert http.get("/count").status_code == 503 and not (tmp_path / "index" / "pages").exists()
