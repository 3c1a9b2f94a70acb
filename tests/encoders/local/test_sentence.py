from importlib.util import find_spec

import numpy as np
import pytest

from colpali_rag import ModelError, PageIndex, load_encoder
from tests.support import INPUTS
from tests.support.checkpoints import edit_weights, lively, stock_vectors

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the st extra")]


@pytest.fixture
def native(tmp_path):
    """A `-hf` repository: transformers' own class, which colpali-engine cannot load."""
    import transformers

    engine, parts = lively("paligemma")
    model = transformers.ColPaliForRetrieval(transformers.ColPaliConfig(vlm_config=engine.config, embedding_dim=24))
    processor = transformers.ColPaliProcessor(parts.image_processor, parts.tokenizer)
    for each in (model, processor):
        each.save_pretrained(tmp_path / "native")
    return tmp_path / "native", model.eval(), processor


def embed(model, inputs):
    import torch

    with torch.inference_mode():
        return model(**{key: value for key, value in inputs.items() if key != "labels"}).embeddings[0].numpy()


@pytest.mark.long
def test_an_hf_repository_matches_transformers(native, images):
    folder, model, processor = native
    encoder = load_encoder(folder)
    np.testing.assert_allclose(encoder.encode_pages(images)[0], embed(model, processor(images=images[:1])), atol=1e-4)
    # A query that looks like an image's address is text too.
    queries = ["revenue by region", str(INPUTS / "clean.png")]
    for query, ours in zip(queries, encoder.encode_queries(queries), strict=True):
        np.testing.assert_allclose(ours, embed(model, processor(text=[query])), atol=1e-4)


@pytest.mark.slow
@pytest.mark.long
def test_a_saved_multi_vector_encoder_indexes_and_reopens(native, tmp_path):
    from sentence_transformers import MultiVectorEncoder

    MultiVectorEncoder(str(native[0]), device="cpu").save(str(tmp_path / "saved"))
    with PageIndex(tmp_path / "index", model=tmp_path / "saved") as index:
        index.add(INPUTS / "clean3.pdf").raise_for_failures()
    with PageIndex(tmp_path / "index") as index:
        assert index.info()["dim"] == 24
        assert len(index.search("harbour")) == 3


def test_weights_that_did_not_load_are_refused(native):
    edit_weights(native[0] / "model.safetensors", lambda w: {k: v for k, v in w.items() if "embedding_proj" not in k})
    with pytest.raises(ModelError, match=r"did not load whole: .*embedding_proj"):
        load_encoder(native[0])


def test_an_hf_colqwen2_gives_its_patches_the_positions_of_training(images, tmp_path):
    import transformers

    engine, parts = lively("qwen2_vl")
    config = transformers.ColQwen2Config(vlm_config=engine.config, embedding_dim=engine.dim)
    model = transformers.ColQwen2ForRetrieval(config).eval()
    model.vlm.load_state_dict({k: v for k, v in engine.state_dict().items() if "custom_text_proj" not in k})
    model.embedding_proj_layer.load_state_dict(engine.custom_text_proj.state_dict())
    processor = transformers.ColQwen2Processor(parts.image_processor, parts.tokenizer)
    for each in (model, processor):
        each.save_pretrained(tmp_path)
    trained = [stock_vectors(engine, parts.process_images([image])) for image in images[:2]]
    assert not np.allclose(embed(model, processor(images=images[:1])), trained[0], atol=1e-3)
    for ours, theirs in zip(load_encoder(tmp_path, batch_size=2).encode_pages(images[:2]), trained, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def save_internvl(folder):
    import torch
    import transformers
    from sentence_transformers import MultiVectorEncoder

    from benchmarks.random_models import _tokenizer

    torch.manual_seed(0)
    tokens = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer = _tokenizer(**tokens, video_token="<video>")
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.InternVLConfig(
        vision_config=small | {"image_size": 56, "patch_size": 14},
        text_config=small | {"model_type": "qwen2", "num_key_value_heads": 2, "vocab_size": len(tokenizer)},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    template = (
        "{% for message in messages %}{% for part in message['content'] %}"
        "{{ '<IMG_CONTEXT>' if part['type'] == 'image' else part['text'] }}{% endfor %}{% endfor %}"
    )
    images = transformers.GotOcr2ImageProcessor(size={"height": 56, "width": 56}, max_patches=4)
    videos = transformers.InternVLVideoProcessor()
    processor = transformers.InternVLProcessor(images, tokenizer, videos, image_seq_length=4, chat_template=template)
    for each in (transformers.InternVLModel(config), processor):
        each.save_pretrained(folder / "bare")
    library = MultiVectorEncoder(str(folder / "bare"), device="cpu")
    library.save(str(folder / "saved"))
    return library


@pytest.mark.usefixtures("unchecked")
def test_an_internvl_retriever_gives_the_librarys_vectors_and_is_searched(tmp_path, images):
    library = save_internvl(tmp_path)
    encoder = load_encoder(tmp_path / "saved")
    pairs = [
        (encoder.encode_pages(images[:1]), library.encode_document(images[:1])),
        (encoder.encode_queries(["revenue by region"]), library.encode_query(["revenue by region"])),
    ]
    for (ours,), (theirs,) in pairs:
        np.testing.assert_allclose(ours, np.asarray(theirs), atol=1e-5)

    with PageIndex(tmp_path / "index", model=tmp_path / "saved") as index:
        index.add(INPUTS / "clean3.pdf").raise_for_failures()
        second = index.get("clean3.pdf#page=2")
        assert index.search(second.image(), 1)[0].page == second
        assert len(index.search("harbour")) == 3
