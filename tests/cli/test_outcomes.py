"""Each command says what it did and did not do, and its exit code agrees."""

import zipfile

import pytest

from colpali_rag import PageIndex
from colpali_rag.cli import options
from tests.support.colours import write
from tests.support.servers import serving


@pytest.fixture(autouse=True)
def cheap_model(monkeypatch, encoder):
    monkeypatch.setattr(options, "PageIndex", lambda place, **given: PageIndex(place, **given | {"model": encoder}))


@pytest.fixture
def docs(cli, tmp_path):
    write(tmp_path / "docs" / "a.pdf", 1)
    write(tmp_path / "docs" / "b.pdf", 2)
    cli("index", "docs")
    return tmp_path / "docs"


@pytest.mark.slow
def test_verify_export_and_repair(cli, docs, tmp_path):
    assert "2 sound, 0 damaged" in cli("verify")
    next((tmp_path / "colpali-index").glob("**/originals/**/file*")).unlink()
    (damaged,) = cli("verify", "--json", code=1)["failed"]
    assert cli("verify", code=1).count(damaged["reason"]) == 1
    assert damaged["source"] in cli("export", "one.zip", code=1)
    assert {"file", "pages", "added", "failed"} <= cli("export", "two.zip", "--json", code=1).keys()
    assert "1 mended" in cli("repair")
    assert cli("verify", "--json")["failed"] == []


@pytest.mark.slow
def test_import_fails_if_a_document_does(cli, docs):
    cli("export", "good.zip")
    with zipfile.ZipFile("good.zip") as good, zipfile.ZipFile("bad.zip", "w") as bad:
        broken = next(name for name in good.namelist() if name.endswith("document.json"))
        for name in good.namelist():
            bad.writestr(name, b"{" if name == broken else good.read(name))
    assert "1 added, 1 failed" in cli("import", "bad.zip", "--index", "other", code=1)


@pytest.mark.slow
def test_info_shows_unfinished_documents(cli, docs, encoder, mocker):
    assert "Unfinished" not in cli("info")
    mocker.patch("colpali_rag.ingest.pipeline.Pipeline._commit", side_effect=KeyboardInterrupt)
    cli("index", write(docs / "c.pdf", 3), code=130)
    assert "c.pdf" in cli("info").partition("Unfinished")[2]


@pytest.mark.slow
def test_index_counts_what_it_replaced(cli, docs):
    write(docs / "a.pdf", 3)
    write(docs / "c.pdf", 4)
    assert "1 replaced" in cli("index", "docs")
    assert "replaced" not in cli("index", "docs")


def test_indexing_nothing_is_a_failure(cli, tmp_path):
    (tmp_path / "docs").mkdir()
    assert cli("index", "docs", code=1).count("no files") == 1
    cli("index", "docs", "--sync", "--allow-empty")
    (tmp_path / "docs" / ".hidden.pdf").touch()
    assert cli("index", "docs", code=1).lower().count("hidden or system file") == 1


@pytest.mark.slow
def test_delete_says_what_it_did_not_remove(cli, docs):
    output = cli("delete", "absent.pdf", "a.pdf", code=1)
    assert f"Removed {docs / 'a.pdf'}" in output and "absent.pdf was not removed" in output
    result = cli("delete", "b.pdf", "absent.pdf", "--json", code=1)
    assert (len(result["removed"]), result["failed"][0]["source"]) == (1, "absent.pdf")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "code"),
    [("[" * 3000 + "]" * 3000, 2), ("9" * 5000, 2), ("9" * 400, 1), ("1e999", 1)],
    ids=["deep", "5,000 digits", "400 digits", "1e999"],
)
def test_extreme_json_is_one_message(cli, docs, value, code):
    assert "Error" in cli("search", "1", "--where", f'{{"a": {{"$gt": {value}}}}}', code=code)
    assert "Error" in cli("index", "docs", "--metadata", f'{{"a": {value}}}', code=code)


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, "secret"])
def test_the_service_is_not_an_index(cli, index, key):
    with serving(index, api_key=key) as url:
        output = cli("info", "--index", url, code=1)
    assert output.startswith("Error: ") and output.count("\n") == 1 and "serve" in output.replace("server", ""), output


def test_each_index_on_a_server_has_its_own_upload_folder(cli, mocker, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    mocker.patch.object(options, "PageIndex")
    serve = mocker.patch("colpali_rag.service.serve")
    for collection in ("one", "two", "one"):
        cli("serve", "--index", "http://127.0.0.1:1", "--collection", collection)
    one, two, again = (call.args[1].upload_folder for call in serve.call_args_list)
    assert one == again != two and one.is_relative_to(tmp_path)
