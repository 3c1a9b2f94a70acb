import pytest

from colpali_rag import PageIndex
from tests.support.colours import pdf, write


@pytest.mark.slow
def test_an_index_is_managed_with_no_model(cli, encoder, tmp_path):
    for collection in ("pages", "other"):
        with PageIndex(tmp_path / "colpali-index", collection=collection, model=encoder) as index:
            index.add([write(tmp_path / "a.pdf", 1, 2), write(tmp_path / "b.pdf", 3)], root=tmp_path)
    assert cli("update-metadata", "a.pdf", '{"year": 2025}', "--json")["metadata"] == {"year": 2025}
    assert cli("count", "--where", '{"year": 2025}') == "2\n"
    assert [each["source"] for each in cli("documents", "--after", "a.pdf", "--json")] == ["b.pdf"]
    assert cli("delete", "--where", '{"year": 2025}') == "1 removed\n"
    assert "a.pdf" not in cli("documents")

    assert cli("collections", "--json") == ["other", "pages"]
    cli("drop", "--yes")
    assert cli("collections") == "other\n" and cli("count", "--collection", "other") == "3\n"
    assert "no index" in cli("drop", "--yes", code=1)


@pytest.mark.slow
def test_exact_names_and_a_tenants_export(cli, encoder, tmp_path):
    with PageIndex(tmp_path / "colpali-index", model=encoder) as index:
        index.add(pdf(1), name="globex/acme/a.pdf", metadata={"tenant": "globex"})
        index.add(pdf(2), name="acme/b.pdf", metadata={"tenant": "acme"})
        for command in (["delete"], ["original"], ["update-metadata", "{}"]):
            assert "is not a source" in cli(command[0], "acme/a.pdf", *command[1:], "--exact", code=1)
        cli("export", "acme.zip", "--where", '{"tenant": "acme"}')
    with PageIndex(tmp_path / "restored") as restored:
        assert [entry.source for entry in restored.import_archive(tmp_path / "acme.zip").added] == ["acme/b.pdf"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_keys_file_reaches_the_service(cli, tmp_path, mocker, encoding):
    serve = mocker.patch("colpali_rag.service.serve")
    (tmp_path / "keys.json").write_text('{"k": {"scope": {"town": "Malmö"}}}\r\n', encoding=encoding)
    cli("serve", "--keys", "keys.json")
    assert serve.call_args.args[1].keys == {"k": {"scope": {"town": "Malmö"}}}


@pytest.mark.parametrize(
    ("text", "cause", "code"),
    [("null", "one or more", 1), ("{}", "one or more", 1), ("{", "JSON", 2), ('{"k": {}, "k": {}}', "twice", 2)],
)
def test_a_bad_keys_file_stops_the_service(cli, tmp_path, mocker, text, cause, code):
    run = mocker.patch("uvicorn.run")
    (tmp_path / "keys.json").write_text(text)
    assert cause in cli("serve", "--keys", "keys.json", code=code)
    run.assert_not_called()
