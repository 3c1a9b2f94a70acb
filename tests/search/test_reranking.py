"""`reranker=` and `contains=`."""

import json
import math

import pytest

from colpali_rag import InputError, ModelError, Page, load_reranker
from tests.support import MODEL
from tests.support.colours import picture, vectors
from tests.support.hub import CROSS_ENCODER, downloaded
from tests.support.llm import status
from tests.support.rerankers import LastPageFirst

PAGES = [
    Page("a", 1, text="The canteen serves soup and bread on every weekday.", loader=lambda: picture(1)),
    Page("a", 2, text="Stamp", loader=lambda: picture(2)),
    Page("a", 3, text=f"{'Parking rules apply to all. ' * 200} The ferry to Skye leaves at nine."),
]


def ids(hits):
    return [f"{hit.page.file_name} {hit.page.number}" for hit in hits]


def test_any_object_reorders_the_candidates(library):
    reranker = LastPageFirst()
    hits = library.search("4", 1, where={"year": 2023}, reranker=reranker, neighbours=1)
    assert ids(hits) == ["old.pdf 4", "old.pdf 3"] and hits[0].score == 4
    assert ids(library.search("4", 1, reranker=reranker, candidates=1)) == ["old.pdf 1"] and reranker.read == [4, 1]
    capped = library.search("4", 2, where={"tags": "y"}, reranker=reranker, max_per_document=1)
    assert ids(capped) == ["old.pdf 4", "new.pdf 3"]


def test_a_page_that_it_cannot_read_keeps_its_rank(library):
    plain, hits = (library.search("260", 9, reranker=each) for each in (None, LastPageFirst()))
    assert [at for at, hit in enumerate(hits) if not hit.page.text] == [
        at for at, hit in enumerate(plain) if not hit.page.text
    ]
    assert hits[0].page.file_name == "scan-a.png" and ids(hits) != ids(plain)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_what_cannot_be_honoured_is_refused(library, mocker):
    for query, options in [
        ("4", {"candidates": 9}),
        ("4", {"candidates": 2, "reranker": LastPageFirst()}),
        ("4", {"reranker": 3}),
        (picture(4), {"reranker": LastPageFirst()}),
        ("4", {"contains": " - "}),
    ]:
        with pytest.raises(InputError):
            library.search(query, **options)
    with pytest.raises(ModelError, match="1 scores for 9 pages"):
        library.search("4", reranker=mocker.Mock(score=lambda *_: [1]))


def scores(*numbers):
    results = [{"index": at, "relevance_score": score} for at, score in enumerate(numbers)]
    return status(200, json.dumps({"results": results[::-1]}))


def test_a_server_gets_texts_or_images(llm):
    llm.script = [status(503), scores(0.1, 0.9), scores(0.2), scores(0.3), scores(0.4)]
    first, unread, last = load_reranker(llm.url, model="ranker", api_key="key").score("ferry", PAGES)
    assert (first, last) == (0.1, 0.9) and math.isnan(unread)
    assert (llm.paths[-1], llm.headers[-1]["Authorization"]) == ("/v1/rerank", "Bearer key")
    assert llm.requests[-1]["model"] == "ranker" and llm.requests[-1]["documents"] == [PAGES[0].text, PAGES[2].text]

    assert load_reranker(f"{llm.url}/rerank", images=True).score("ferry", PAGES) == [0.2, 0.3, 0.4]
    assert llm.requests[2]["documents"]["content"][0]["image_url"]["url"].startswith("data:image/jpeg;base64,")


@pytest.mark.parametrize(("reply", "cause"), [(status(401), "API key"), (scores(0.5), "a score for each page")])
def test_a_servers_failure_is_named(llm, reply, cause):
    llm.script = [reply]
    with pytest.raises(ModelError, match=cause):
        load_reranker(llm.url).score("ferry", PAGES)


@pytest.mark.slow
def test_a_real_cross_encoder_reads_to_the_end_of_a_long_page(sample):
    reranker = load_reranker(downloaded(CROSS_ENCODER))
    soup, unread, ferry = reranker.score("When does the ferry to Skye leave?", PAGES)
    assert ferry > soup and math.isnan(unread)
    assert sample.search("Which vessel runs on hydrogen?", 1, reranker=reranker._model)[0].page.number == 3
    with pytest.raises(InputError, match="only text"):
        load_reranker(CROSS_ENCODER, images=True)
    with pytest.raises(ModelError, match="not a cross-encoder"):
        load_reranker(MODEL)


def test_a_cross_encoder_that_takes_images_gets_them(library, mocker):
    model = mocker.Mock(spec=["predict", "modalities"], modalities=["text", "image"])
    model.predict.side_effect = lambda pairs, **_: [image.width for _, image in pairs]
    assert [hit.score for hit in library.search("260", 9, reranker=model)] == [256] * 7 + [64] * 2


@pytest.mark.parametrize("mode", ["visual", "text", "hybrid"])
def test_contains_applies_before_the_cut(index, mode):
    texts = [
        "sheet Société\nGénérale",
        "sheet générale société",
        "sheet societes generales",
        "sheet: to be or not to be",
    ]
    index.add_vectors("a", [vectors(key) for key in range(4)], texts=texts)
    assert ids(index.search("sheet 1", 1, mode=mode, contains="SOCIETE generale")) == ["a 1"]
    assert ids(index.search("sheet 1", mode=mode, contains="not to be", neighbours=1)) == ["a 4", "a 3"]
    assert index.search("sheet 1", mode=mode, contains="elsewhere") == []
