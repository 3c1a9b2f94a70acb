import json
import shutil

import numpy as np
import pytest

from colpali_rag import ModelError
from colpali_rag.evaluation import dense, scoring
from colpali_rag.evaluation.questions import Label
from tests.support.colours import picture
from tests.support.hub import downloaded

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FILLER = "The committee met and approved the minutes of the last meeting. " * 30


@pytest.fixture(scope="module")
def model():
    return dense.load_text_model(str(downloaded(MINILM)), "cpu")


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(downloaded(MINILM), tmp_path / "model")


def update(path, **values):
    path.write_text(json.dumps({**json.loads(path.read_text()), **values}))


def test_best_pages_over_blocks_are_those_of_one_full_ranking():
    random = np.random.default_rng(0)
    pages = [random.standard_normal((count, 8), dtype=np.float32) for count in [1, 3, 2] * 10]
    question = random.standard_normal(8, dtype=np.float32)
    ranking = dense.BestPages(question, 5)
    for at in range(0, 30, 3):
        ranking.consider(dense.Block([str(at + n) for n in range(3)], [0, 1, 4], np.concatenate(pages[at : at + 3])))
    assert ranking.ids == [str(at) for at in np.argsort([-(page @ question).max() for page in pages])[:5]]


@pytest.mark.slow
@pytest.mark.parametrize("word", ["w{}x ", "{}-", "東京{}", "électroencéphalographie{}\n"])
def test_chunks_overlap_cover_the_text_and_fit_the_model(model, word):
    text = "".join(word.format(number) for number in range(500))
    plain = " ".join(text.split())
    end = 0
    for chunk in model.chunks(text):
        assert len(model._model.tokenizer(chunk)["input_ids"]) <= 256
        start = plain.index(chunk)
        assert start < end or start == end == 0
        end = start + len(chunk)
    assert end == len(plain)


@pytest.mark.slow
def test_the_end_of_a_long_page_is_found_and_a_blank_page_never(model, monkeypatch):
    monkeypatch.setattr(dense, "_BLOCK_CHUNKS", 2)
    pages = {"blank": " \n\u200b", "long": FILLER + "Penguins breed on the Antarctic ice. " * 8, "short": "Tax is due."}
    ranking = dense.BestPages(model.encode_question("Where do penguins nest?"), 5)
    blocks = list(dense.embed(model, pages.items(), 3))
    for block in blocks:
        ranking.consider(block)
    assert (len(blocks), ranking.ids) == (2, ["long", "short"])


@pytest.mark.slow
def test_an_index_of_scans_scores_nothing(model, index, tmp_path):
    picture(1).save(tmp_path / "a.png")
    index.add(tmp_path / "a.png")
    result = scoring.evaluate(index, [Label("1", "a.png", 1)], text_model=model)
    assert (result.results["dense text"]["ndcg"], result.dense_text.pages_without_text) == (0, 1)


@pytest.mark.slow
def test_prompts_are_used_and_counted(model, copy, caplog):
    prompt = "a long passage to be found later: "
    update(copy / "config_sentence_transformers.json", prompts={"query": "query: ", "passage": prompt})
    prompted = dense.load_text_model(str(copy), "cpu")
    assert prompted.encode_question("tax") == pytest.approx(model._model.encode("query: tax"), abs=1e-5)
    assert prompted.encode_chunks(["tax"])[0] == pytest.approx(model._model.encode(prompt + "tax"), abs=1e-5)
    assert max(len(model._model.tokenizer(prompt + chunk)["input_ids"]) for chunk in prompted.chunks(FILLER)) == 256
    prompted.encode_question(FILLER)
    assert "reads only the first 256 tokens" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no safetensors"),
        (lambda folder: (folder / "1_Pooling" / "pytorch_model.bin").touch(), "is a pickle"),
        (lambda folder: (folder / "modules.json").unlink(), "not a sentence-transformers model"),
        (lambda folder: update(folder / "config.json", auto_map={"AutoModel": "own.Model"}), "--trust-remote-code"),
        (lambda folder: update(folder / "config.json", num_hidden_layers=7), "did not load whole"),
    ],
)
def test_unsafe_and_unfit_models_are_refused(copy, spoil, message):
    spoil(copy)
    with pytest.raises(ModelError, match=message):
        dense.load_text_model(str(copy), "cpu")
