import re
from dataclasses import replace

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from colpali_rag import ModelError, NotFoundError, PageIndex, load_encoder
from tests.support import SAMPLE
from tests.support.checkpoints import edit_weights, save_merged
from tests.support.colours import pdf
from tests.support.servers import serving


@pytest.fixture(scope="module")
def printed():
    """The box of each word that appears once on the sample's table page, as shares of the page."""
    with pypdfium2.PdfDocument(SAMPLE) as document:
        (width, height), layer = document[2].get_size(), document[2].get_textpage()
        text, boxes = layer.get_text_range(), {}
        for word in re.finditer(r"[A-Za-z]{5,}", text):
            (left, bottom, _, top), right = layer.get_charbox(word.start()), layer.get_charbox(word.end() - 1)[2]
            if text.count(word[0]) == 1:
                boxes[word[0].lower()] = left / width, 1 - top / height, right / width, 1 - bottom / height
    return boxes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "compression"),
    [("tiny", "none"), pytest.param("tiled", "none", marks=pytest.mark.long), ("tiny", "compact")],
)
def test_a_words_heat_peaks_where_it_is_printed(
    model, compression, printed, sample, embed_once, request, tmp_path, mocker
):
    encoder, page = request.getfixturevalue(model), sample.pages(SAMPLE)[2]
    with embed_once(), PageIndex(tmp_path, model=encoder, compression=compression) as index:
        index.add_pages([page])
        embedding, on_target = mocker.spy(encoder, "encode_prepared"), []
        words = ["petrel"] if compression == "compact" else printed
        for word in words:
            explanation = index.explain(word, page.id)
            (x, y), (left, top, right, bottom) = explanation.peak(word), printed[word]
            slack = 0.6 / len(explanation.heatmap)  # A peak is the centre of its cell.
            on_target += [word] * (left - slack < x < right + slack and top - slack < y < bottom + slack)
        # The demo model matches a few words on cells that sum up the page. Chance would place under one in ten.
        assert "petrel" in on_target and len(on_target) > 0.6 * len(words)
        assert embedding.called == (compression == "compact")
        assert explanation.heatmap.shape == ((8, 8) if model == "tiny" else (16, 16))

        picture = explanation.image(word)
        spot = x * picture.width, y * picture.height
        assert page.image().getpixel(spot) != picture.getpixel(spot) and picture.size == page.image().size
        with pytest.raises(NotFoundError, match="not a word of the query"):
            explanation.peak("piano")


@pytest.mark.slow
def test_each_word_of_a_query_gets_its_own_map(sample):
    explanation = sample.explain("Does the Skylark carry more passengers?", f"{SAMPLE}#page=3")
    assert list(explanation.words) == ["Does", "the", "Skylark", "carry", "more", "passengers"]
    assert explanation.peak("Skylark")[1] > explanation.peak("passengers")[1]


@pytest.mark.slow
@pytest.mark.parametrize("through_a_service", [False, True])
def test_the_heat_of_a_padded_page_lies_on_its_patch(through_a_service, tmp_path, mocker):
    """The page is 5.1 by 3.1 patches, so a grid stretched over it would miss by most of a patch."""
    mocker.patch.dict("os.environ", COLPALI_RAG_SKIP_CHECK="1")
    save_merged("neomme", tmp_path / "model")
    edit_weights(tmp_path / "model" / "model.safetensors", lambda w: {k: v * ("attn." not in k) for k, v in w.items()})
    encoder = load_encoder(tmp_path / "model", device="cpu")
    page = Image.new("RGB", (164, 100), "white")
    page.paste("black", (136, 72, 152, 88))  # In the middle of the patch in row 2 and column 4.
    page.save(tmp_path / "page.png")
    inked = encoder.encode_pages([page])[0][2 + 2 * (6 + 1) + 4]
    mocker.patch.object(encoder, "encode_queries", lambda texts: [np.tile(inked, (20, 1)) for _ in texts])

    with (
        PageIndex(tmp_path / "served", model=encoder) as served,
        serving(served) as url,
        PageIndex(tmp_path / "index", model=url if through_a_service else encoder, compression="none") as index,
    ):
        index.add((tmp_path / "page.png").read_bytes(), name="page.png").raise_for_failures()
        explanation = index.explain("ink", "page.png#page=1")
        assert explanation.heatmap.shape == (4, 6)
        assert np.multiply(explanation.peak(), page.size) == pytest.approx((144, 80))
        tint = np.abs(np.asarray(explanation.image(), int) - explanation.page.image()).sum(axis=2)
    assert tint[80, 133] > tint[80, 110] and tint[80, 155] > tint[80, 120] and tint[92, 144] > tint[60, 144]

    corner = np.zeros((4, 6))
    corner[-1, -1] = 1
    assert np.multiply(replace(explanation, heatmap=corner).peak(), page.size) == pytest.approx((162, 98))


def test_an_encoder_without_a_layout_says_so(index):
    index.add(pdf(1), name="a.pdf")
    with pytest.raises(ModelError, match="no heat maps"):
        index.explain("1", "a.pdf#page=1")
