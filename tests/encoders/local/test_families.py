import numpy as np
import pytest
from PIL import Image, ImageDraw

from colpali_rag import InputError, PageIndex, load_encoder
from colpali_rag.encoders.families import FAMILIES
from tests.support import DOOR, SAMPLE
from tests.support.checkpoints import edit_weights, save_adapter, save_merged, stock_vectors

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked")]

QUERIES = ["revenue", "what was the total revenue by region in each quarter", "Übersicht 港"]
each_family = pytest.mark.parametrize("model_type", FAMILIES)


def assert_close(ours, theirs, least=0.99999):
    assert ours.shape == theirs.shape
    assert (ours * theirs).sum(axis=1).min() > least


@each_family
@pytest.mark.parametrize("save", [save_merged, save_adapter])
def test_alone_or_in_a_batch_matches_the_engine(model_type, save, tmp_path, images, caplog):
    model, processor = save(model_type, tmp_path / "unrevealing-name")
    encoder = load_encoder(tmp_path / "unrevealing-name", device="cpu", batch_size=4)
    assert encoder.info.family == FAMILIES[model_type].name

    pages = [stock_vectors(model, processor.process_images([image])) for image in images]
    assert np.abs(pages[0] - pages[2]).max() > 0.05, "the page must matter, or this test shows nothing"
    for image, mixed, expected in zip(images, encoder.encode_pages(images), pages, strict=True):
        assert_close(mixed, expected, 0.999)  # Pillow and torchvision round differently when they resize.
        assert_close(encoder.encode_pages([image])[0], mixed)

    # A second encoder, since each remembers its queries.
    alone = load_encoder(tmp_path / "unrevealing-name", device="cpu", batch_size=1)
    for query, mixed in zip(QUERIES, encoder.encode_queries(QUERIES), strict=True):
        expected = stock_vectors(model, processor.process_queries([query]))
        assert_close(mixed, expected)
        assert_close(alone.encode_queries([query])[0], expected)
    assert not [r for r in caplog.records if r.name.startswith("colpali_rag") and r.levelname == "WARNING"]


@each_family
def test_the_grid_names_the_vector_over_each_spot(model_type, tmp_path):
    """With attention silenced, a spot of ink moves only the vector that lies over it."""
    save_merged(model_type, tmp_path)

    def silence(weights):
        for key, weight in weights.items():
            if "attn." in key or "attention." in key:
                weight.zero_()
        return weights

    edit_weights(tmp_path / "model.safetensors", silence)
    encoder = load_encoder(tmp_path, device="cpu")
    for size in ((900, 500), (500, 800)):
        grid, total = encoder.locate(size)
        paper = Image.new("RGB", size, "silver")
        blank = encoder.encode_pages([paper])[0]
        assert total == len(blank)
        rows, columns = grid.shape
        span = np.multiply(size, encoder.extent(size))
        for row, column in ((0, columns - 1), (rows - 1, 1)):
            inked = paper.copy()
            box = [(column + 0.1) / columns, (row + 0.1) / rows, (column + 0.8) / columns, (row + 0.8) / rows]
            ImageDraw.Draw(inked).rectangle([edge * span[at % 2] for at, edge in enumerate(box)], "black")
            moved = np.linalg.norm(encoder.encode_pages([inked])[0] - blank, axis=1)[grid]
            assert divmod(moved.argmax(), columns) == (row, column)


@pytest.mark.parametrize("model_type", [name for name in FAMILIES if name.startswith("qwen")])
def test_a_causal_backbone_can_look_both_ways(model_type, tmp_path):
    import torch

    from colpali_rag.encoders.checkpoint import find_checkpoint
    from colpali_rag.encoders.local.weights import load_model

    _, processor = save_merged(model_type, tmp_path)
    processor.tokenizer.padding_side = "right"
    family = FAMILIES[model_type]
    causal, model = (
        load_model(find_checkpoint(tmp_path), family, torch.device("cpu"), torch.float32, bidirectional=both)
        for both in (False, True)
    )
    short, long = (processor.process_texts([text]) for text in ("what was", QUERIES[1]))
    assert_close(stock_vectors(causal, short)[:1], stock_vectors(causal, long)[:1])
    alone = stock_vectors(model, short)
    assert alone[0] @ stock_vectors(model, long)[0] < 0.999, "the first token must see the later ones"
    assert_close(stock_vectors(model, processor.process_texts(["what was", QUERIES[1]]))[: len(alone)], alone)


def test_the_dimension_comes_from_the_weights(merged, images):
    edit_weights(
        merged / "model.safetensors", lambda w: {k: v[:40] if "custom_text_proj" in k else v for k, v in w.items()}
    )
    assert load_encoder(merged).encode_pages(images[:1])[0].shape[1] == 40


@each_family
def test_resolution(model_type, tmp_path, images):
    save_merged(model_type, tmp_path)
    if FAMILIES[model_type].layout == "fixed":
        with pytest.raises(InputError, match="sees every page at 128"):
            load_encoder(tmp_path, resolution=256)
    else:
        small, large = (load_encoder(tmp_path, resolution=r).encode_pages(images[:1])[0] for r in (128, 384))
        assert len(large) > len(small)


@pytest.mark.parametrize("name", ["colSmol-256M", "colpali-v1.3", "colqwen2-v1.0", "colqwen2.5-v0.2"])
def test_vidore_checkpoint(name, request, tmp_path):
    if not request.config.getoption("--vidore"):
        pytest.skip("downloads about 20 GB; ask for it with --vidore")
    with PageIndex(tmp_path, model=f"vidore/{name}") as index:
        index.add(SAMPLE).raise_for_failures()
        questions = ["What was the revenue by region?", "Which vessel runs on hydrogen fuel?", DOOR]
        assert [hits[0].page.number for hits in index.search_many(questions)] == [2, 3, 4]
