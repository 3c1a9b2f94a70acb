import re

import pypdfium2
import pytest

from colpali_rag import ModelError, NotFoundError, PageIndex
from tests.support import SAMPLE
from tests.support.colours import pdf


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
@pytest.mark.parametrize(("model", "compression"), [("tiny", "none"), ("tiled", "none"), ("tiny", "compact")])
@pytest.mark.slow
def test_a_words_heat_peaks_where_it_is_printed(model, compression, printed, sample, request, tmp_path, mocker):
    encoder, page = request.getfixturevalue(model), sample.pages(SAMPLE)[2]
    with PageIndex(tmp_path, model=encoder, compression=compression) as index:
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


def test_an_encoder_without_a_layout_says_so(index):
    index.add(pdf(1), name="a.pdf")
    with pytest.raises(ModelError, match="no heat maps"):
        index.explain("1", "a.pdf#page=1")
