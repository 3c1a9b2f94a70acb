import weakref

import pytest

from colpali_rag import load_encoder
from colpali_rag.encoders.families import FAMILIES
from colpali_rag.encoders.local.inputs.geometry import Dynamic
from tests.support.checkpoints import save_merged, stock_vectors

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked")]


@pytest.fixture
def gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


def zeros(*args, **kwargs):
    import torch

    return torch.zeros(1)


def least_cosine(ours, theirs):
    return (ours * theirs).sum(axis=1).min()


@pytest.mark.parametrize("broken", [zeros, lambda *a, **k: 1 / 0], ids=["differs", "raises"])
def test_a_speedup_that_disagrees_with_the_library_is_dropped(tmp_path, images, mocker, caplog, broken):
    model, processor = save_merged("qwen2_5_vl", tmp_path)
    mocker.patch("colpali_rag.encoders.local.speedups._batched_attention", broken)
    ours = load_encoder(tmp_path).encode_pages(images[:1])[0]
    assert least_cosine(ours, stock_vectors(model, processor.process_images(images[:1]))) > 0.999
    assert caplog.text.count("Not using batched vision attention") == 1


def test_a_processor_that_resizes_otherwise_is_used_as_it_is(tmp_path, images, mocker, caplog):
    model, processor = save_merged("qwen2_vl", tmp_path)
    mocker.patch.object(Dynamic, "canvas", return_value=(56, 56))
    ours = load_encoder(tmp_path).encode_pages(images[:1])[0]
    assert least_cosine(ours, stock_vectors(model, processor.process_images(images[:1]))) > 0.99999
    assert "stock image processor" in caplog.text


def test_on_a_cpu_tiles_run_singly_and_blank_ones_not_at_all(tmp_path, images):
    model, processor = save_merged("idefics3", tmp_path)
    page = images[1].copy()
    tiles = []
    page.paste("white", (0, page.height // 3, *page.size))
    encoder = load_encoder(tmp_path, device="cpu")
    encoder.encode_pages([page])
    encoder._model.model.vision_model.embeddings.register_forward_hook(lambda _, __, out: tiles.append(len(out)))
    ours = encoder.encode_pages([page])[0]
    assert tiles == [1, 1, 1]  # Of four tiles and a thumbnail.
    assert least_cosine(ours, stock_vectors(model, processor.process_images([page]))) > 0.999


@pytest.mark.parametrize("model_type", FAMILIES)
def test_no_layers_output_outlives_the_layers_after_it(model_type, tmp_path, images):
    save_merged(model_type, tmp_path)
    encoder = load_encoder(tmp_path, device="cpu")
    outputs = []
    kept = []

    def watch(_, __, output):
        outputs.append(weakref.ref(output[0] if isinstance(output, tuple) else output))

    for name, module in encoder._model.named_modules():
        if name.endswith(("layers.0", "blocks.0")):
            module.register_forward_hook(watch)
            tower = encoder._model.get_submodule(name.rsplit(".", 2)[0])
            tower.register_forward_hook(lambda *_: kept.append(outputs[-1]() is not None))
    encoder.encode_pages(images[:1])
    assert kept and not any(kept)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("model_type", FAMILIES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("experimental", ["0", "1"])
def test_on_a_gpu_the_fast_path_matches_the_stock_one(
    model_type, dtype, experimental, tmp_path, images, monkeypatch, caplog
):
    monkeypatch.setenv("COLPALI_RAG_EXPERIMENTAL_GPU", experimental)
    model, processor = save_merged(model_type, tmp_path)
    encoder = load_encoder(tmp_path, device="cuda", dtype=dtype)
    for image, ours in zip(images, encoder.encode_pages(images), strict=True):
        assert least_cosine(ours, stock_vectors(model, processor.process_images([image]))) > 0.98
    for query in ("revenue", "total revenue", "revenue by region " * 10):
        ours = encoder.encode_queries([query])[0]
        assert least_cosine(ours, stock_vectors(model, processor.process_queries([query]))) > 0.98
    assert "Not using" not in caplog.text
