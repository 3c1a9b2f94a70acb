"""An encoder over a model of one of the known families."""

import asyncio
import contextlib
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import PROBE_QUERY, Prepared, QueryWord, checked, probe_page
from colpali_rag.encoders.elastic import ElasticEncoder
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.encoders.local.devices import device_lock, dtype_name, is_out_of_memory
from colpali_rag.encoders.local.gpu.torch_arrays import reduced
from colpali_rag.encoders.local.inputs.pages import Inputs, PageInputs, shape_of
from colpali_rag.encoders.local.inputs.processors import set_prompts
from colpali_rag.encoders.local.inputs.queries import QueryInputs
from colpali_rag.encoders.local.query_batcher import QueryBatcher
from colpali_rag.errors import ModelError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.types import ModelInfo
from colpali_rag.util.arrays import Reducer
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import Vectors

# Elsewhere a batch is one page: it fills a CPU, and on MPS a query waits for the whole batch.
_CUDA_BATCH = 16


class _NoRoomError(ModelError):
    """The device ran out of memory."""


class TorchEncoder(ElasticEncoder):
    """Pages and queries run on a thread each, over one copy of the weights."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        family: Family,
        prompts: Prompts,
        info: ModelInfo,
        batch_size: int | None,
    ) -> None:
        self._model = model
        prompting = set_prompts(processor, prompts, info.name)
        self._queries = QueryInputs(processor, family, prompting.added, model.device)
        experimental = model.device.type == "cuda" and os.environ.get("COLPALI_RAG_EXPERIMENTAL_GPU") == "1"
        self._pages = PageInputs(processor, family, info.resolution, model.device, pinned=experimental)
        self._query_stream = torch.cuda.Stream(model.device, priority=-1) if experimental else None
        self._query_batcher = QueryBatcher()
        self.is_on_gpu = model.device.type == "cuda"
        self.page_edge = self._pages.page_edge
        self.batch_size = batch_size or (_CUDA_BATCH if self.is_on_gpu else 1)
        self.info = replace(
            info,
            family=family.name,
            resolution=self._pages.resolution,
            prompts=asdict(prompting.recorded),
            device=str(model.device),
            dtype=dtype_name(model.dtype),
        )
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._page_lane = ThreadPoolExecutor(1, "colpali-rag-pages")

    @property
    def prepare(self) -> Callable[[Image.Image], Prepared] | None:  # type: ignore[override]
        return self._pages.prepare

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        return self.encode_reduced(pages, None)

    def encode_reduced(self, pages: Sequence[Any], reducer: Reducer | None) -> list[Vectors]:
        self._before_pages()
        # Only pages of one shape share a batch, so none is padded.
        groups = defaultdict(list)
        for at, page in enumerate(pages):
            groups[shape_of(page)].append(at)
        encoded: dict[int, Vectors] = {}
        for group in groups.values():
            while group:
                batch = group[: self.batch_size]
                vectors = self._page_lane.submit(self._try_pages, [pages[at] for at in batch], reducer).result()
                if vectors:
                    encoded.update(zip(batch, vectors, strict=True))
                    group = group[len(batch) :]
        return [encoded[at] for at in range(len(pages))]

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return [future.result() for future in self._submit(texts)]

    async def aencode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return list(await asyncio.gather(*map(asyncio.wrap_future, self._submit(texts))))

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        return self._pages.locate(size, self._model.config.image_token_id)

    def extent(self, size: tuple[int, int]) -> tuple[float, float]:
        return self._pages.extent(size)

    def words(self, query: str) -> list[QueryWord]:
        return self._queries.words(query)

    def _for_trial(self) -> Self:
        twin = super()._for_trial()
        twin._pages = self._pages.for_trial()
        twin.info = replace(self.info, resolution=twin._pages.resolution)
        return twin

    def _probe(self) -> dict[str, Vectors]:
        # On the page lane, so that it does not compete with a batch for memory.
        return self._page_lane.submit(self._run_probe).result()

    def _run_probe(self) -> dict[str, Vectors]:
        query = self._queries.tokenize(PROBE_QUERY)
        page = self._pages.stock(probe_page(), small=True)
        with self._on_device("The page that checks the model"):
            return {
                "query": self._run(self._queries.batch([query]))[0],
                "page": self._run({key: value.to(self._model.device) for key, value in page.items()})[0],
            }

    def _try_pages(self, pages: list[Any], reducer: Reducer | None) -> list[Vectors] | None:
        """None if memory ran out and the batch size has been halved."""
        try:
            with self._on_device("One page"):
                vectors = self._run(self._pages.batch(pages), reducer)
        except _NoRoomError:
            if len(pages) == 1:
                raise
        else:
            self._note_fit()
            return vectors

        self._shrink(len(pages))
        torch.cuda.empty_cache()
        return None

    def _submit(self, texts: Sequence[str]) -> list[Future[Vectors]]:
        queries = [(text, self._queries.tokenize(text)) for text in check_queries(texts)]
        return self._query_batcher.submit(queries, self._encode_tokens)

    def _encode_tokens(self, queries: list[Inputs]) -> list[Vectors]:
        stream = torch.cuda.stream(self._query_stream) if self._query_stream else contextlib.nullcontext()
        with self._on_device("One query"), stream:  # The lane splits a batch that fails.
            return self._run(self._queries.batch(queries))

    @contextlib.contextmanager
    def _on_device(self, work: str) -> Iterator[None]:
        """Everything that touches the device runs in here."""
        with device_lock(self._model.device):
            try:
                yield
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                traceback.clear_frames(error.__traceback__)  # They hold the tensors that filled the memory.
                raise _NoRoomError(
                    f"{work} is too much for the memory of {self.info.device}. Free some, raise max_gpu_memory, "
                    "or use a lower resolution or a smaller model."
                ) from None

    def _run(self, inputs: Inputs, reducer: Reducer | None = None) -> list[Vectors]:
        with torch.inference_mode():
            output = self._model(**inputs, use_cache=False).float()
            masks = inputs["attention_mask"].bool()
            if not (output.isfinite().all(dim=-1) | ~masks).all():
                advice = "Its weights are damaged" if self.info.dtype == "float32" else "Load it with dtype='float32'"
                raise ModelError(f"{self.info.name} gave non-finite vectors in {self.info.dtype}. {advice}.")

            if reducer:
                rows = reduced(output, masks, reducer)
            else:
                rows = [each[mask] for each, mask in zip(output.cpu().numpy(), masks.cpu().numpy(), strict=True)]
        return checked(rows, len(rows), self.info.name)
