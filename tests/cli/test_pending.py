"""The text pass, waiting, originals and reindex, from the command line."""

import json

import pytest

from colpali_rag import PageIndex, Report
from colpali_rag.cli import options
from colpali_rag.types import Entry
from tests.support.colours import write

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def file(monkeypatch, encoder, tmp_path):
    monkeypatch.setattr(options, "PageIndex", lambda place, **given: PageIndex(place, **given | {"model": encoder}))
    return write(tmp_path / "docs" / "a.pdf", 1, 2)


@pytest.fixture
def broken(encoder):
    """Makes the model fail, until it is called."""

    def fail(_):
        raise RuntimeError("no weights")

    encoder.encode_pages = fail
    return lambda: delattr(encoder, "encode_pages")


def test_pages_are_searchable_though_the_model_fails_and_wait_finishes(cli, broken, llm):
    cli("index", "docs", "--no-wait")
    assert "2 pages are pending" in cli.stderr
    assert cli("search", "w2", "--json")[0]["page_number"] == 2 and "2 pages are pending" in cli.stderr
    cli("ask", "w2", "--base-url", llm.url, "--llm", "vlm")
    assert "2 pages are pending" in cli.stderr
    assert "no weights" in cli("index", "docs", code=1)
    assert "no weights" in cli("info") and cli("info", "--json")["pending"] == 2
    broken()
    assert cli("wait", "--json") == {"pending": 0}
    cli("search", "w2")
    assert cli.stderr == ""


def test_eval_embeds_pending_pages_first(cli, broken, tmp_path):
    cli("index", "docs", "--no-wait")
    (tmp_path / "q.csv").write_text("question,file,page\n2,a.pdf,2\n")
    assert "no weights" in cli("eval", "q.csv", code=1)
    broken()
    assert cli("eval", "q.csv", "--json")["results"]["visual"]["ndcg"] == 1


def test_an_interrupted_wait_says_how_to_go_on(cli, broken, mocker):
    mocker.patch.object(PageIndex, "wait", side_effect=KeyboardInterrupt)
    assert "colpali-rag wait" in cli("index", "docs", code=130)


def test_without_originals_there_is_one_pass_and_no_file_to_get(cli, mocker):
    add = mocker.spy(PageIndex, "add")
    cli("index", "docs", "--no-originals")
    assert add.call_args.kwargs["wait"] is True
    assert "no original" in cli("original", "a.pdf", code=1)


def test_original_never_overwrites_unasked(cli, file, tmp_path):
    cli("index", "docs", "--no-wait")
    cli("original", "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes() == file.read_bytes()
    (tmp_path / "a.pdf").write_text("mine")
    assert "--force" in cli("original", "a.pdf", code=1) and (tmp_path / "a.pdf").read_text() == "mine"
    cli("original", "a.pdf", ".", "--force")
    assert (tmp_path / "a.pdf").read_bytes() == file.read_bytes()


def test_reindex_needs_no_source_and_gives_its_flags_to_the_new_index(cli, file):
    cli("index", "docs", "--collection", "mine")
    file.unlink()
    assert "1 added" in cli("reindex", "small", "--collection", "mine", "--compression", "compact", "--dim", 8)
    new = cli("info", "--index", "small", "--collection", "mine", "--json")
    assert (new["compression"], new["dim"], new["pages"], new["pending"]) == ("compact", 8, 2, 0)


def test_watch_prints_a_line_of_json_for_each_sync(cli, mocker):
    mocker.patch.object(PageIndex, "watch", return_value=[Report(added=[Entry("a.pdf")])])
    assert cli("index", "docs", "--watch", "--json")["added"][0]["source"] == "a.pdf"


@pytest.mark.parametrize("flags", [["--ray", "--no-wait"], ["--ray", "--watch"], ["--watch", "other"]])
def test_flags_that_cannot_go_together_are_refused(cli, flags):
    assert "--ray" in cli("index", "docs", *flags, code=2)


def test_serve_makes_the_index_as_asked_and_watches_as_asked(cli, mocker):
    seen = {}
    mocker.patch("colpali_rag.service.serve", lambda index, config, *_: seen.update(index.info(), config=config))
    metadata = json.dumps({"a": 1})
    cli("serve", "--watch", "docs", "--root", "docs", "--metadata", metadata, "--compression", "tiny", "--no-originals")
    assert (seen["compression"], seen["originals"]) == ("tiny", False)
    assert (seen["config"].watch, seen["config"].watch_root, seen["config"].watch_metadata) == (
        "docs",
        "docs",
        {"a": 1},
    )


def test_plan_counts_originals_in_place_of_images(cli, file, encoder, mocker):
    sizes = cli("plan", "--pages", 1000, "--original-kb", 11, "--json")["sizes"]["none"]
    assert (sizes["originals"], sizes["images"]) == (11_000_000, 0)
    assert sizes["disk"] == pytest.approx(sizes["vectors"] + sizes["originals"] + sizes["other"], abs=2)
    mocker.patch(
        "colpali_rag.evaluation.capacity.PageIndex",
        lambda place, **given: PageIndex(place, **given | {"model": encoder}),
    )
    kept = cli("plan", "--pages", 10, "--measure", "docs", "--json")["page"]
    assert kept["image_bytes"] == 0 and kept["original_bytes"] == pytest.approx(file.stat().st_size / 2, rel=0.2)
    drawn = cli("plan", "--pages", 10, "--measure", "docs", "--no-originals", "--json")["page"]
    assert drawn["image_bytes"] > 0 == drawn["original_bytes"]
