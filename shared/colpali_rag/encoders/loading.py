"""`load_encoder`: from a name to an encoder that is ready to use."""

import os
from typing import Protocol

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.encoders.local.installation import check_torch
from colpali_rag.encoders.narrowed import Narrowed, narrowed
from colpali_rag.encoders.options import LoadOptions
from colpali_rag.errors import InputError, warn_no_effect
from colpali_rag.types import ModelInfo
from colpali_rag.util.urls import is_url


class TorchDtype(Protocol):
    """A `torch.dtype`, such as `torch.bfloat16`, described without importing torch."""

    @property
    def is_floating_point(self) -> bool: ...


def load_encoder(
    model: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | TorchDtype | None = None,
    resolution: int | None = None,
    dim: int | None = None,
    batch_size: int | None = None,
    max_gpu_memory: float | str | None = None,
    base_revision: str | None = None,
    trust_remote_code: bool = False,
    api_key: str | None = None,
) -> BaseEncoder:
    """Load a model into this process, or connect to one that is served.

    Calls that name the same weights, device and dtype share one copy of them. An option that can have no
    effect, such as `device` for a service or `revision` for a folder, is named in a logged warning.

    Args:
        model: A hub name, a folder, or the URL of `colpali-rag serve`. With none, a warning names the
            model that version 0.1 chose for the device. A new `PageIndex` has a better default.
        revision: The branch, tag or commit of a hub model. By default, the latest, or a pinned commit
            for the model that a new index gets.
        device: `"cpu"`, `"mps"`, `"cuda"` or `"cuda:N"`. By default, a GPU if there is one.
        dtype: `"float32"`, `"bfloat16"` or `"float16"`, or the same as a `torch.dtype`. By default, half
            precision on a CUDA GPU where it is safe, and float32 elsewhere.
        resolution: The longest edge, in pixels, at which the model sees a page: from 64 to 4096. By
            default, the checkpoint's own, or 1024 for an unnamed model on a CPU.
        dim: Keep the first `dim` numbers of each vector, made unit length again. It suits models that were
            trained for it, and the widest need it to fit in Qdrant.
        batch_size: How many pages to encode at once. It is halved while memory is short. By default, up to
            16 on a CUDA GPU, and 1 elsewhere.
        max_gpu_memory: The most that this process may take of the GPU: a size such as `"12GB"`, a number
            of bytes, or a share up to 1.
        base_revision: The branch, tag or commit of the hub model under an adapter.
        trust_remote_code: Whether a checkpoint may run Python code from its own repository.
        api_key: The key of a service. By default, `COLPALI_RAG_API_KEY`.

    Returns:
        An encoder, to call directly or to give to `PageIndex` as its `model`.

    Raises:
        InputError: An option is invalid, or the model cannot run at this `resolution` or `dim`.
        ModelError: The model cannot be downloaded, reached or loaded whole, or the device is absent.
        MissingExtraError: The checkpoint needs sentence-transformers, which is not installed.

    Example:
        ```python
        from colpali_rag import load_encoder, read_pages

        encoder = load_encoder("Hcompany/NeoMME-260M-Retriever", device="cpu", resolution=512)
        page = next(read_pages("reports/annual.pdf"))
        page_vectors = encoder.encode_pages([page.image()])[0]
        query_vectors = encoder.encode_queries(["revenue by region"])[0]
        similarities = query_vectors @ page_vectors.T
        score = similarities.max(axis=1).mean()
        print(encoder.info.device, encoder.info.dtype)
        # cpu float32
        ```
    """
    options = LoadOptions(
        revision=revision,
        base_revision=base_revision,
        device=device,
        dtype=dtype,
        resolution=resolution,
        dim=dim,
        batch_size=batch_size,
        max_gpu_memory=max_gpu_memory,
        trust_remote_code=trust_remote_code,
        api_key=api_key,
        first_default=True,
    )
    return load(model, options)


def load(model: str | os.PathLike[str] | None, options: LoadOptions, recorded: ModelInfo | None = None) -> BaseEncoder:
    """With `recorded`, a checkpoint is run as it was when an index recorded that."""
    if model is not None and is_url(os.fspath(model)):
        return narrowed(_connect(canonical_name(model), options), options.dim)
    if options.api_key:
        warn_no_effect("api_key", "it is for a service's URL, and this model runs here")
    check_torch()
    from colpali_rag.encoders.local.loading import load_local

    return narrowed(load_local(model, options, recorded), options.dim)


def as_recorded(encoder: BaseEncoder, recorded: ModelInfo | None) -> BaseEncoder:
    """An encoder that is loaded already, run as it was when an index recorded that."""
    if isinstance(encoder, Narrowed):
        inner = as_recorded(encoder.inner, recorded)
        return encoder if inner is encoder.inner else narrowed(inner, encoder.info.dim)
    return encoder._as_recorded(recorded) if recorded and encoder._as_recorded else encoder


def _connect(url: str, options: LoadOptions) -> BaseEncoder:
    from colpali_rag.encoders.remote.http import RemoteEncoder

    remote = RemoteEncoder(url, options.api_key)
    if options.resolution not in (None, remote.info.resolution):
        raise InputError(f"{url} runs at resolution {remote.info.resolution}, not {options.resolution}.")
    unused = {
        "revision": options.revision not in (None, remote.info.revision),
        "base_revision": options.base_revision not in (None, remote.info.base_revision),
        "device": options.device not in (None, "auto"),
        "dtype": options.dtype not in (None, "auto"),
        "batch_size": options.batch_size is not None,
        "max_gpu_memory": options.max_gpu_memory is not None,
        "trust_remote_code": options.trust_remote_code,
    }
    for option, given in unused.items():
        if given:
            warn_no_effect(option, f"the service at {url} loads its own model")
    return remote
