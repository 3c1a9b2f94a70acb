"""A process that is forked after a model was used, or while it is, goes on with that model."""

import subprocess
import sys

import numpy as np
import pytest

from colpali_rag import ModelError, load_encoder
from colpali_rag.encoders import self_test
from tests.support import ROOT
from tests.support.forks import in_fork, stopped_in
from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


def use(folder, image):
    encoder = load_encoder(folder, resolution=128)
    assert encoder.probe
    return np.concatenate([*encoder.encode_pages([image]), *encoder.encode_queries(["revenue"])])


def test_after_use(merged, images):
    encoder = load_encoder(merged, resolution=128)
    expected = use(merged, images[3])
    np.testing.assert_allclose(in_fork(lambda: use(merged, images[3])), expected, atol=1e-5)
    assert in_fork(lambda: len(encoder.encode_queries(["another", "two"]))) == 2


@pytest.mark.parametrize("moment", ["loading", "probe", "resize", "page tokens", "query tokens"])
def test_while_a_thread_is_inside_it(merged, images, monkeypatch, moment):
    from colpali_engine.models import ColQwen2Processor

    from colpali_rag.encoders.local import encoder, loading
    from colpali_rag.encoders.local.inputs import pages

    monkeypatch.setenv("COLPALI_RAG_SKIP_CHECK", "1")
    owner, name = {
        "loading": (loading, "_build"),
        "probe": (encoder.TorchEncoder, "_run"),
        "resize": (pages, "probe_page"),
        "page tokens": (ColQwen2Processor, "process_images"),
        "query tokens": (ColQwen2Processor, "process_texts"),
    }[moment]
    with stopped_in(monkeypatch, owner, name, lambda: use(merged, images[3])):
        assert len(in_fork(lambda: use(merged, images[3])))


def test_a_first_use_check_that_was_under_way_is_run_again(merged, images, monkeypatch):
    encoder = load_encoder(merged, resolution=128)

    def is_checked():
        encoder.encode_pages(images[3:])
        return encoder._guard._trial is not None

    with stopped_in(monkeypatch, self_test, "_retrieve", is_checked):
        assert in_fork(is_checked)


POOLED = """
import torch
from concurrent.futures import ThreadPoolExecutor
import colpali_rag.encoders.local.devices
from tests.support.forks import in_fork

def compute():
    ones = torch.ones(512, 512)
    assert (ones @ ones).exp().isinf().all()
    return torch.get_num_threads()

torch.set_num_threads(2)
compute()
print(*in_fork(lambda: (compute(), ThreadPoolExecutor(1).submit(compute).result())), compute())
"""


def test_after_torch_has_started_its_pool_of_threads():
    """Only the thread that forked loses its pool."""
    assert subprocess.check_output([sys.executable, "-c", POOLED], cwd=ROOT, text=True).split() == ["1", "2", "2"]


def test_a_gpu_is_refused_with_the_way_out():
    import torch

    from colpali_rag.encoders.local.devices import device_lock

    def refusal():
        with pytest.raises(ModelError) as raised:
            device_lock(torch.device("cuda"))
        return str(raised.value)

    def parent():
        device_lock(torch.device("cuda"))
        return in_fork(refusal)

    # In a process of its own, so that this one has not used a GPU.
    assert "without --preload" in in_fork(parent)


def test_a_services_connection_is_not_shared(index):
    def port(encoder):
        encoder.encode_queries(["7"])
        (connection,) = encoder._client._transport._pool.connections
        return connection._connection._network_stream.get_extra_info("client_addr")[1]

    with serving(index) as url:
        encoder = load_encoder(url)
        ours = port(encoder)
        assert in_fork(lambda: port(encoder)) != ours == port(encoder)
