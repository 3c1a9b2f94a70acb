"""What comes back can be cached, queued, checkpointed and sent."""

import copy
import json
import pickle

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from colpali_rag import Answer, PageIndex, ask, read_pages
from tests.support.colours import key_of, pdf

pytestmark = pytest.mark.slow

KEY = "a-secret-key"


class Found(BaseModel):
    sheet: str


@pytest.fixture
def answer(index, llm):
    index.add(pdf(12, 20), name="a.pdf", metadata={"year": 2025})
    llm.script = ['{"sheet": "It says \\"sheet w12\\" [1]."}']
    return ask(index, "12", base_url=llm.url, model="vlm", api_key=KEY, k=2, schema=Found)


def through_langgraph(value):
    serializer = JsonPlusSerializer()
    kind, data = serializer.dumps_typed(value)
    assert KEY.encode() not in data
    return serializer.loads_typed((kind, data))


def through_pickle(value):
    data = pickle.dumps(value)
    assert KEY.encode() not in data
    return pickle.loads(data)


@pytest.mark.parametrize("carry", [through_pickle, through_langgraph])
def test_a_copy_shows_its_pages_with_the_index_gone(answer, index, carry):
    boxes = answer.pages[0].find("w12")
    carried = carry(answer)
    index.drop()
    assert carried == answer and carried.timings == answer.timings
    assert [key_of(page.image()) for page in carried.pages] == [12, 20]
    assert carried.citations[0].page.find("w12") == boxes != []
    assert key_of(carry(carried).pages[0].image(32)) == 12


def test_hits_and_pages_that_were_read_can_be_pickled(index):
    (page,) = read_pages(pdf(4), name="a.pdf")
    assert through_pickle(page).image().tobytes() == page.image().tobytes()
    index.add_pages([through_pickle(page)])
    hits = index.search("4")
    assert (through_pickle(hits), through_pickle(hits).timings) == (hits, hits.timings)
    assert key_of(copy.deepcopy(hits)[0].page.image()) == 4


def test_a_page_without_an_image_stays_so(in_folder, encoder):
    with PageIndex(**in_folder, model=encoder, image_size=None) as index:
        index.add(pdf(4), name="a.pdf")
        (hit,) = index.search("4")
    assert not through_pickle(hit).page.has_image and not through_langgraph(hit).page.has_image


def test_to_dict_is_json(answer):
    plain = answer.to_dict()
    assert json.loads(json.dumps(plain)) == plain
    assert plain["parsed"] == {"sheet": 'It says "sheet w12" [1].'}
    assert plain["hits"][0]["page"] == plain["citations"][0]["page"] == answer.pages[0].to_dict()
    assert (plain["hits"][0]["page"]["id"], plain["citations"][0]["status"]) == ("a.pdf#page=1", "found")


def test_a_route_can_return_an_answer(answer):
    app = FastAPI()
    app.get("/bare")(lambda: answer)

    @app.get("/typed")
    def typed() -> Answer:
        return answer

    with TestClient(app) as client:
        for route in ("/bare", "/typed"):
            reply = client.get(route).json()
            assert reply["citations"][0]["page"]["metadata"] == {"year": 2025}
            assert "loader" not in reply["hits"][0]["page"]
        assert client.get("/openapi.json").status_code == 200
