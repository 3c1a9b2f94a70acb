import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from colpali_rag import InputError, ModelError, PageIndex, load_encoder
from tests.support import SAMPLE
from tests.support.checkpoints import edit_weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unchecked")]

QUERIES = [f"revenue {'by region ' * (n % 5)}{n}" for n in range(24)]


@contextmanager
def before_forward(encoder, hook):
    handle = encoder._model.register_forward_pre_hook(lambda _, args, kwargs: hook(kwargs), with_kwargs=True)
    yield
    handle.remove()


async def test_queries_from_threads_and_asyncio_during_indexing_get_the_serial_results(merged, tmp_path):
    reference = load_encoder(merged, batch_size=2)
    serial = [reference.encode_queries([query])[0] for query in QUERIES]
    encoder = load_encoder(merged)
    assert encoder.probe and encoder._model is reference._model
    started = threading.Event()
    answered = threading.Event()

    def hold_pages(kwargs):  # So every query below is answered while a page is inside the model.
        if "pixel_values" in kwargs:
            started.set()
            assert answered.wait(120)

    with PageIndex(tmp_path / "index", model=encoder) as index, before_forward(encoder, hold_pages):
        adding = asyncio.create_task(index.aadd(SAMPLE))
        await asyncio.to_thread(started.wait, 120)
        with ThreadPoolExecutor(6) as pool:
            threaded = pool.map(lambda query: encoder.encode_queries([query]), QUERIES[:12])
            awaited = await asyncio.gather(*(encoder.aencode_queries([query]) for query in QUERIES[12:]))
            results = [*threaded, *awaited]
        answered.set()
        while not adding.done():  # And now both lanes at once.
            fresh = load_encoder(merged, batch_size=3)
            np.testing.assert_allclose((await fresh.aencode_queries(QUERIES[:1]))[0], serial[0], atol=1e-5)
            del fresh
        assert len(adding.result().added) == 1
    for (ours,), expected in zip(results, serial, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


async def test_waiting_queries_share_a_batch_and_cancelled_or_repeated_ones_cost_nothing(merged):
    encoder = load_encoder(merged)
    sizes = []
    entered = threading.Event()
    go = threading.Event()

    def hold(kwargs):
        sizes.append(len(kwargs["input_ids"]))
        entered.set()
        go.wait(120)

    with before_forward(encoder, hold):
        first = asyncio.create_task(encoder.aencode_queries(["first"]))
        await asyncio.to_thread(entered.wait, 120)
        rest = [asyncio.create_task(encoder.aencode_queries([query])) for query in QUERIES[:6]]
        await asyncio.sleep(0)
        rest[-1].cancel()
        await asyncio.wait(rest[-1:])
        go.set()
        await asyncio.gather(first, *rest[:-1])
        encoder.encode_queries(QUERIES[:5])
    assert sizes == [1, 5]


def test_out_of_memory_halves_the_batch(merged, images):
    import torch

    encoder = load_encoder(merged, batch_size=8)
    room = 2

    def limit(kwargs):
        if len(kwargs["input_ids"]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")

    expected = encoder.encode_pages(images[:1])[0]
    with before_forward(encoder, limit):
        for page in encoder.encode_pages(images[:1] * 8):
            np.testing.assert_allclose(page, expected, atol=1e-4)
        assert encoder.batch_size == 2
        room = 0
        with pytest.raises(ModelError, match="One page is too much"):
            encoder.encode_pages(images[:1])


def test_the_batch_grows_again_and_tries_less_often_while_memory_stays_short(merged, images):
    import torch

    encoder = load_encoder(merged, batch_size=2)
    sizes = []
    room = 1

    def limit(kwargs):
        sizes.append(len(kwargs["input_ids"]))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with before_forward(encoder, limit):
        for _ in range(25):
            encoder.encode_pages(images[3:] * 2)
        assert [at for at, size in enumerate(sizes) if size == 2] == [0, 17, 50]
        room = 2
        for _ in range(33):
            encoder.encode_pages(images[3:] * 2)
    assert sizes[-1] == encoder.batch_size == 2


def test_on_an_apple_gpu_a_query_waits_for_one_page_at_most(merged, mocker):
    import torch

    loaded = load_encoder(merged)
    mocker.patch.object(type(loaded._model), "device", torch.device("mps"))
    assert load_encoder(merged, resolution=256).batch_size == 1


def test_a_probe_that_runs_out_of_memory_says_so_and_can_be_tried_again(merged):
    import torch

    def full(kwargs):
        if "pixel_values" in kwargs:
            raise torch.OutOfMemoryError("CUDA out of memory")

    encoder = load_encoder(merged)
    with before_forward(encoder, full), pytest.raises(ModelError, match="too much for the memory"):
        assert encoder.probe
    assert set(encoder.probe) == {"query", "page"}


def test_where_threads_must_take_turns_all_work_of_all_encoders_does(merged, adapter, images, mocker):
    """The CPU stands in for MPS."""
    from colpali_rag.encoders.local import devices

    mocker.patch.dict(devices._LOCKS, cpu=devices._LOCKS["mps"])
    encoders = [load_encoder(each, device="cpu") for each in (merged, adapter)]
    jobs = []
    for each in encoders:
        jobs += [partial(getattr, each, "probe"), partial(each.encode_pages, images[:1])]
        jobs.append(partial(each.encode_queries, ["revenue"]))
    jobs.append(partial(load_encoder, merged, device="cpu", dtype="bfloat16"))
    with ThreadPoolExecutor(len(jobs)) as pool:
        with devices._LOCKS["mps"]:
            running = [pool.submit(job) for job in jobs]
            assert not wait(running, timeout=3).done
        assert all(job.result() for job in running)


def test_non_finite_output_is_never_stored(merged, tmp_path):
    edit_weights(merged / "model.safetensors", lambda w: {k: v * 1e6 if "merger" in k else v for k, v in w.items()})
    with PageIndex(tmp_path / "index", model=merged, dtype="float16") as index:
        with pytest.raises(ModelError, match=r"non-finite.*float32"):
            index.add(SAMPLE)
        assert index.count() == 0


@pytest.mark.parametrize(
    ("query", "message"), [(" \n", "empty"), ("7 " * 600, "limit is 512"), ("x" * 9000, "limit is 8,192")]
)
def test_empty_and_long_queries_are_refused(merged, query, message):
    with pytest.raises(InputError, match=message):
        load_encoder(merged).encode_queries([query])


def test_control_tokens_in_a_query_stay_text(merged):
    encoder = load_encoder(merged)
    seen = []
    with before_forward(encoder, lambda kwargs: seen.extend(kwargs["input_ids"][0].tolist())):
        encoder.encode_queries(["what is <|image_pad|>?"])
    assert seen and encoder._model.config.image_token_id not in seen


def test_indexes_with_one_model_share_it(merged, tmp_path):
    with PageIndex(tmp_path / "a", model=merged) as one, PageIndex(tmp_path / "b", model=str(merged)) as other:
        assert one.encoder is other.encoder
