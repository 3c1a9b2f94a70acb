"""The real, trained model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from colpali_rag import PageIndex, download_model
from tests.support import DOOR, MODEL, SAMPLE

pytestmark = pytest.mark.slow

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = ["What was the revenue by region?", "Which vessel runs on hydrogen fuel?", DOOR]
GOLDEN = [0.323, 0.285, 0.323, 0.771, 0.327]  # DOOR against each page of the sample, at resolution 512.


@pytest.fixture(scope="module")
def stock():
    """The model as colpali-engine and peft load it."""
    import torch
    from colpali_engine.models import ColIdefics3, ColIdefics3Processor
    from peft import PeftModel

    model = PeftModel.from_pretrained(ColIdefics3.from_pretrained(BASE, dtype=torch.float32), MODEL).eval()
    processor = ColIdefics3Processor.from_pretrained(BASE)
    return torch.inference_mode()(lambda inputs: model(**inputs)[0]), processor


def test_scores_agree_with_score_multi_vector(stock, sample, tiny, embed_once, tmp_path):
    run, processor = stock
    processor.image_processor.size["longest_edge"] = 512
    pages = sample.pages(SAMPLE)[1:4]
    theirs = [run(processor.process_images([page.image()])) for page in pages]
    queries = [run(processor.process_queries([question])) for question in QUESTIONS]
    expected = processor.score_multi_vector(queries, theirs, batch_size=1, device="cpu").numpy()
    with embed_once(), PageIndex(tmp_path, model=tiny) as index:
        index.add_pages(pages)
        for question, query, row in zip(QUESTIONS, queries, expected, strict=True):
            hits = sorted(index.search(question), key=lambda hit: hit.page.number)
            np.testing.assert_allclose([hit.score for hit in hits], row / len(query), atol=1e-3)


@pytest.mark.long
def test_the_fast_path_matches_the_stock_one_on_a_tiled_page(stock, sample, tiled):
    run, processor = stock
    processor.image_processor.size["longest_edge"] = 1024
    image = sample.pages(SAMPLE)[2].image()
    theirs = run(processor.process_images([image])).numpy()
    assert (tiled.encode_pages([image])[0] * theirs).sum(axis=1).mean() > 0.99


def test_golden_scores(sample):
    hits = sorted(sample.search(DOOR, 5), key=lambda hit: hit.page.number)
    assert [hit.score for hit in hits] == pytest.approx(GOLDEN, abs=3e-3)


@pytest.mark.long
def test_a_downloaded_folder_gives_the_golden_scores_offline_with_an_empty_cache(tmp_path):
    moved = download_model(str(MODEL), tmp_path / "model").rename(tmp_path / "moved")
    script = f"""
import json, sys
def no_network(event, args):
    assert event not in ("socket.connect", "socket.getaddrinfo"), args
sys.addaudithook(no_network)
from colpali_rag import PageIndex
with PageIndex("index", model={str(moved)!r}, resolution=512, device="cpu") as index:
    index.add({str(SAMPLE)!r})
    print(json.dumps(sorted((hit.page.number, hit.score) for hit in index.search({DOOR!r}, 5))))
"""
    environment = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "empty")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert [score for _, score in json.loads(output)] == pytest.approx(GOLDEN, abs=3e-3)
