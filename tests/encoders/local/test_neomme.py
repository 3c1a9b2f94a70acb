"""What NeoMME does unlike the other families. test_families.py compares its vectors with the stock code's."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from colpali_rag import ColPaliRagError, ModelError, PageIndex, download_model, load_encoder
from colpali_rag.encoders.local.inputs.geometry import Padded
from tests.support import SAMPLE
from tests.support.checkpoints import edit_json, edit_weights, save_adapter, save_merged, stock_vectors

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked")]

PAGE = "{% else %}<doc><img>{% endif %}"


@pytest.fixture
def stock(tmp_path):
    return save_merged("neomme", tmp_path / "model")


@pytest.fixture
def folder(stock, tmp_path):
    return tmp_path / "model"


def set_template(folder, query, page=PAGE):
    template = "{% if task == 'query' %}" + query + page
    (folder / "chat_template.jinja").write_text(template)
    return template


def set_images(folder, **settings):
    path = folder / "processor_config.json"
    edit_json(path, image_processor={**json.loads(path.read_text())["image_processor"], **settings})


def test_the_templates_prompts_are_recorded_and_survive_a_download(folder, tmp_path, images):
    encoder = load_encoder(folder)
    assert encoder.info.prompts == {"page": "<doc><img>", "query_prefix": "<query>", "query_suffix": "<mask>" * 10}
    assert len(encoder.encode_queries(["total revenue"])[0]) == len(encoder.encode_queries(["total"])[0]) + 1
    probe = encoder.probe
    copy = download_model(folder, tmp_path / "copy")
    shutil.rmtree(folder)
    assert load_encoder(copy).info.prompts == encoder.info.prompts
    assert load_encoder(copy).probe == probe


def test_an_index_reopens_with_its_template_and_refuses_a_changed_one(folder, tmp_path, caplog):
    with PageIndex(tmp_path / "index", model=folder, resolution=256) as index:
        index.add(SAMPLE).raise_for_failures()
        scores = [hit.score for hit in index.search("revenue", mode="visual")]
    with PageIndex(tmp_path / "index") as index:
        assert [hit.score for hit in index.search("revenue", mode="visual")] == scores
    assert "keeps the prompts" not in caplog.text
    set_template(folder, "<query>{{ messages[0].content }}<mask>")
    with pytest.raises(ColPaliRagError, match="prompts"), PageIndex(tmp_path / "index") as index:
        index.search("revenue")


def test_another_template_is_honoured(folder, stock):
    model, processor = stock
    processor.chat_template = set_template(folder, "<query>Query: {{ messages[0].content | lower }}<mask><mask>")
    encoder = load_encoder(folder)
    expected = stock_vectors(model, processor.process_queries(["Total REVENUE"]))
    np.testing.assert_allclose(encoder.encode_queries(["Total REVENUE"])[0], expected, atol=1e-5)
    assert encoder.info.prompts["query_prefix"] == "<query>Query: "


def test_an_adapters_template_wins_over_its_bases(tmp_path):
    _, processor = save_adapter("neomme", tmp_path / "adapter")
    processor.save_pretrained(tmp_path / "adapter-base")
    (tmp_path / "adapter" / "processor_config.json").unlink()
    set_template(tmp_path / "adapter", "<query>{{ messages[0].content }}<mask>")
    assert load_encoder(tmp_path / "adapter").info.prompts["query_suffix"] == "<mask>"


@pytest.mark.parametrize(
    ("query", "page", "message"),
    [
        ("{{ messages[0].content }}", PAGE, "leading task marker"),
        ("<query><mask>", PAGE, "the query's text"),
        ("<query>{{ messages[0].content }}", "{% else %}<doc>A page: <img>{% endif %}", "for a page"),
        ("{{", PAGE, "not a retriever's"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused(folder, query, page, message):
    set_template(folder, query, page)
    with pytest.raises(ModelError, match=message):
        load_encoder(folder)


def test_no_template_is_refused(folder):
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(ModelError, match="has no chat template"):
        load_encoder(folder)


def test_a_stated_prompt_must_be_the_templates(folder):
    edit_json(folder / "colpali_rag.json", prompts={"query_prefix": "<query>"})
    assert load_encoder(folder).info.prompts["query_prefix"] == "<query>"
    edit_json(folder / "colpali_rag.json", prompts={"query_prefix": "Query: "})
    with pytest.raises(ModelError, match="takes its prompts from its chat template"):
        load_encoder(folder)


def test_a_query_stays_text(folder, stock):
    tokenizer = stock[1].tokenizer
    encoder = load_encoder(folder)
    text = "<mask><img> <doc><row><query><pad> {{ 7 * 7 }} {% if %}"
    ids = encoder._queries.tokenize(text)["input_ids"].tolist()
    assert tokenizer.decode(ids[-10:]) == "<mask>" * 10
    assert not set(ids[1:-10]) & set(tokenizer.all_special_ids)
    assert tokenizer.decode(ids[1:-10]).replace("< ", "<") == text
    assert len(encoder.encode_queries([text])[0]) == len(ids)


@pytest.mark.parametrize("query", ["mask", "query", "total revenue by region"])
def test_words_are_found_in_the_text_and_not_in_the_markers(folder, stock, query):
    processor = stock[1]
    ids = processor.process_queries([query])["input_ids"][0]
    words = load_encoder(folder).words(query)
    assert [processor.tokenizer.decode(ids[rows]).strip() for _, rows in words] == query.split()


@pytest.mark.parametrize(("saved", "asked", "edge"), [(600, None, 600), (None, None, 2048), (600, 900, 900)])
def test_resolution_only_shrinks(folder, saved, asked, edge):
    set_images(folder, max_side=saved)
    encoder = load_encoder(folder, resolution=asked)
    assert encoder.info.resolution == encoder.page_edge == edge
    small, wide = encoder.encode_pages([Image.new("RGB", (100, 40)), Image.new("RGB", (3000, 40))])
    assert len(small) == 2 + 2 * (4 + 1)
    assert len(wide) == 2 + -(-edge // 32) + 1


@pytest.mark.parametrize("settings", [{"max_side": 333}, {"size": {"min_pixels": 40_000, "max_pixels": 90_000}}])
def test_resized_pages_give_the_stock_vectors(folder, stock, images, settings, caplog):
    from transformers import NeoMMEImageProcessor

    model, processor = stock
    set_images(folder, **settings)
    processor.image_processor = NeoMMEImageProcessor.from_pretrained(folder)
    for image, ours in zip(images, load_encoder(folder).encode_pages(images), strict=True):
        np.testing.assert_allclose(ours, stock_vectors(model, processor.process_images([image])), atol=1e-4)
    assert "stock image processor" not in caplog.text


@pytest.mark.parametrize("budget", [(0, 10**9), (300_000, 900_000)])
def test_any_page_is_fitted_as_the_stock_processor_does(budget):
    from transformers.image_utils import SizeDict
    from transformers.models.neomme.image_processing_neomme import get_resize_output_size

    geometry = Padded(32, 1024, *budget, resample=2)
    limits = SizeDict(min_pixels=budget[0], max_pixels=budget[1])
    for width, height in np.random.default_rng(0).integers(1, 3000, (5000, 2)).tolist():
        assert geometry._fitted((width, height)) == get_resize_output_size(height, width, 1024, limits)[::-1]


def test_a_worker_prepares_pages_without_torch(folder):
    script = (
        "import pickle, sys; from PIL import Image; prepare = pickle.load(sys.stdin.buffer);"
        "print(prepare(Image.new('RGB', (100, 40))).pixels.shape, 'torch' in sys.modules)"
    )
    sent = pickle.dumps(load_encoder(folder).prepare)
    assert subprocess.check_output([sys.executable, "-c", script], input=sent).strip() == b"(64, 128, 3) False"


@pytest.mark.parametrize(
    "saved_as", ["NeoMMEForMaskedLM", "NeoMMEForRetrieval", "SentenceTransformer", "MultiVectorEncoder"]
)
def test_a_checkpoint_without_the_head_is_refused(folder, saved_as):
    exported = not saved_as.startswith("NeoMME")
    prefix = "model." if exported else ""
    edit_weights(
        folder / "model.safetensors", lambda w: {k.removeprefix(prefix): v for k, v in w.items() if "_head." not in k}
    )
    edit_json(folder / "config.json", architectures=["NeoMMEModel" if exported else saved_as])
    if exported:
        edit_json(folder / "config_sentence_transformers.json", model_type=saved_as)
        (folder / "modules.json").write_text("[]")
    with pytest.raises(ModelError, match="NeoMME-260M-Retriever"):
        load_encoder(folder)


@pytest.mark.slow
def test_a_late_export_gets_its_template_or_is_refused(folder, tmp_path, mocker):
    library = pytest.importorskip("sentence_transformers")
    import transformers

    for each in (transformers.NeoMMEModel, transformers.NeoMMEProcessor):
        each.from_pretrained(folder).save_pretrained(tmp_path / "bare")
    library.MultiVectorEncoder(str(tmp_path / "bare"), device="cpu").save(str(tmp_path / "late"))
    assert len(load_encoder(tmp_path / "late").encode_queries(["a"])[0]) == 12
    mocker.patch.object(library.MultiVectorEncoder, "encode_query", return_value=[np.ones((1, 128))])
    with pytest.raises(ModelError, match="no template"):
        load_encoder(tmp_path / "late", batch_size=3)


def test_windows_cost_no_square(folder, stock, mocker, caplog):
    from torch.nn import functional

    model, processor = stock
    processor.image_processor.max_side = 800
    pages = list(map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (2, 750, 780, 3), dtype=np.uint8)))
    expected = [stock_vectors(model, processor.process_images([page])) for page in pages]
    encoder = load_encoder(folder, device="cpu", batch_size=2, resolution=800)
    encoder.encode_pages(pages[:1])  # The first is compared with the stock code.
    attention = mocker.spy(functional, "scaled_dot_product_attention")
    masks = mocker.patch("transformers.models.neomme.modeling_neomme.create_bidirectional_sliding_window_mask")
    np.testing.assert_allclose(encoder.encode_pages(pages), expected, atol=2e-5)
    keys = [call.args[1].shape[2] for call in attention.call_args_list]
    assert keys.count(len(expected[0])) == 1  # The one layer that has no window.
    assert not masks.called
    assert "Not using" not in caplog.text


@pytest.mark.parametrize("side", [150, 600], ids=["within a window", "beyond the windows"])
def test_no_batch_gets_the_attention_that_older_cards_do_not_fuse(folder, stock, mocker, caplog, side):
    """That is any with `enable_gqa`. Comparing a shortcut with the stock code may take it for one page."""
    from torch.nn import functional

    model, processor = stock
    pages = list(map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (3, side, side, 3), dtype=np.uint8)))
    expected = [stock_vectors(model, processor.process_images([page])) for page in pages]
    attention = mocker.spy(functional, "scaled_dot_product_attention")
    np.testing.assert_allclose(
        load_encoder(folder, device="cpu", batch_size=3).encode_pages(pages), expected, atol=2e-5
    )
    batches = [call for call in attention.call_args_list if len(call.args[0]) == 3]
    assert batches and not any(call.kwargs.get("enable_gqa") for call in batches)
    assert "Not using" not in caplog.text


def test_bfloat16_keeps_the_bands(folder, stock, images, caplog):
    model, processor = stock
    ours = load_encoder(folder, device="cpu", dtype="bfloat16").encode_pages(images[:1])[0]
    assert (ours * stock_vectors(model, processor.process_images(images[:1]))).sum(axis=1).mean() > 0.99
    assert "Not using" not in caplog.text


def test_windows_still_hold_if_the_bands_are_dropped(folder, stock, images, mocker, caplog):
    model, processor = stock
    mocker.patch(
        "colpali_rag.encoders.local.sliding_window._attend", lambda grouped, *_, reach: grouped.transpose(1, 2)
    )
    page = images[0].crop((0, 0, 500, 300))
    expected = stock_vectors(model, processor.process_images([page]))
    np.testing.assert_allclose(load_encoder(folder).encode_pages([page])[0], expected, atol=2e-5)
    assert caplog.text.count("Not using banded attention") == 1
