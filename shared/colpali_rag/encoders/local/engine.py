"""An encoder over one of colpali-engine's models."""

import asyncio
import contextlib
import copy
import itertools
import logging
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from colpali_rag.encoders.base import PROBE_QUERY, BaseEncoder, Prepared, Word, checked, probe_page
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.encoders.local.devices import dtype_name, is_out_of_memory
from colpali_rag.encoders.local.graphs import QueryGraphs
from colpali_rag.encoders.local.lanes import QueryLane
from colpali_rag.encoders.local.page_inputs import Inputs, PageInputs, shape_of
from colpali_rag.encoders.local.speedups import Speedup
from colpali_rag.errors import InputError, ModelError
from colpali_rag.types import ModelInfo
from colpali_rag.util.text import check_queries
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

MAX_QUERY_TOKENS = 512
_GPU_BATCH = 16


class EngineEncoder(BaseEncoder):
    """Pages and queries run on a thread each, over one copy of the weights."""

    def __init__(
        self,
        model: Any,
        query_model: Callable[..., torch.Tensor],
        processor: Any,
        family: Family,
        prompts: Prompts,
        info: ModelInfo,
        batch_size: int | None,
    ) -> None:
        self._model = model
        self._query_model = query_model
        self._family = family
        self._prompts = prompts
        if prompts.page:
            processor.visual_prompt_prefix = prompts.page
        # A tokenizer of its own, so that a query never waits for the page lane's.
        self._query_processor = copy.deepcopy(processor)
        self._tokenizer_lock = threading.Lock()
        experimental = model.device.type == "cuda" and os.environ.get("COLPALI_RAG_EXPERIMENTAL_GPU") == "1"
        self._pages = PageInputs(processor, family, info.resolution, model.device, pinned=experimental)
        self._graphs = (
            Speedup("CUDA graphs", QueryGraphs(model, family)) if experimental and family.text_model else None
        )
        self._query_stream = torch.cuda.Stream(model.device, priority=-1) if experimental else None
        self._page_lane = ThreadPoolExecutor(1, "colpali-rag-pages")
        self._query_lane = QueryLane()
        markup = [token for token in processor.tokenizer.get_added_vocab() if re.fullmatch(r"[<\[].+[>\]]", token)]
        self._markup = re.compile("|".join(map(re.escape, markup)) or r"(?!)")
        self.page_edge = self._pages.page_edge
        self.batch_size = batch_size or (1 if model.device.type == "cpu" else _GPU_BATCH)
        self.info = replace(
            info,
            family=family.name,
            resolution=self._pages.resolution,
            prompts=asdict(prompts),
            device=str(model.device),
            dtype=dtype_name(model.dtype),
        )

    @property
    def prepare(self) -> Callable[[Image.Image], Prepared] | None:  # type: ignore[override]
        return self._pages.prepare

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        self._before_pages()
        # Only pages of one shape share a batch, so none is padded.
        groups = defaultdict(list)
        for at, page in enumerate(pages):
            groups[shape_of(page)].append(at)
        encoded: dict[int, Vectors] = {}
        for group in groups.values():
            while group:
                batch = group[: self.batch_size]
                vectors = self._page_lane.submit(self._try_pages, [pages[at] for at in batch]).result()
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

    def words(self, query: str) -> list[Word]:
        ids = self._tokenize(query)["input_ids"].tolist()
        with self._tokenizer_lock:
            decode = self._query_processor.tokenizer.decode
            whole = decode(ids)
            starts = [decode(ids[:end]) for end in range(len(ids) + 1)]
        # A token that ends inside a character decodes to a stand-in, and shares that character's place.
        ends = [len(os.path.commonprefix([start, whole])) for start in starts]  # noqa: RUF071 (these are not paths)
        spans = [(begin, max(end, begin + 1)) for begin, end in itertools.pairwise(ends)]
        found: list[Word] = []
        cursor = max(whole.rfind(self._as_text(query).strip()), 0)
        for word in re.findall(r"\w+(?:[.,'\u2019-]\w+)*", query):
            at = whole.find(word, cursor)
            if at >= 0:
                cursor = at + len(word)
                found.append((word, [row for row, (begin, end) in enumerate(spans) if begin < cursor and end > at]))
        return found

    def _probe(self) -> dict[str, Vectors]:
        inputs = {
            key: value.to(self._model.device) for key, value in self._pages.stock(probe_page(), small=True).items()
        }
        return {"query": self.encode_queries([PROBE_QUERY])[0], "page": self._run(self._model, inputs)[0]}

    def _try_pages(self, pages: list[Any]) -> list[Vectors] | None:
        """None if memory ran out and the batch size has been halved."""
        try:
            return self._run(self._model, self._pages.batch(pages))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        if len(pages) == 1:
            raise ModelError(
                f"One page is too much for the memory of {self.info.device}. Free some, raise max_gpu_memory, "
                "or use a lower resolution or a smaller model."
            )
        self.batch_size = len(pages) // 2
        logger.warning("Out of memory; going on with batches of %d pages.", self.batch_size)
        torch.cuda.empty_cache()
        return None

    def _submit(self, texts: Sequence[str]) -> list[Future[Vectors]]:
        queries = [(text, self._tokenize(text)) for text in check_queries(texts)]
        return self._query_lane.submit(queries, self._encode_tokens)

    def _as_text(self, text: str) -> str:
        """Break up "<image>" and the like, which the tokenizer would take for control tokens."""
        return self._markup.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def _tokenize(self, text: str) -> Inputs:
        prompt = self._prompts.query_prefix + self._as_text(text) + self._prompts.query_suffix
        with self._tokenizer_lock:
            tokens = {key: value[0] for key, value in self._query_processor.process_texts([prompt]).items()}
        length = len(tokens["input_ids"])
        if length > MAX_QUERY_TOKENS:
            raise InputError(f"The query has {length} tokens; the limit is {MAX_QUERY_TOKENS}. Shorten it.")
        if self._family.bidirectional:  # Without these, PaliGemma masks a padded batch causally.
            tokens["token_type_ids"] = torch.zeros_like(tokens["input_ids"])
        return tokens

    def _encode_tokens(self, queries: list[Inputs]) -> list[Vectors]:
        # Padded on the right, so that a token's position does not depend on the batch.
        padding = {"input_ids": self._query_processor.tokenizer.pad_token_id or 0}
        with torch.cuda.stream(self._query_stream) if self._query_stream else contextlib.nullcontext():
            inputs = {}
            for key in queries[0]:
                rows = [query[key] for query in queries]
                padded = pad_sequence(rows, batch_first=True, padding_value=padding.get(key, 0))
                inputs[key] = padded.to(self._model.device)
            if graphs := self._graphs:
                return self._run(lambda **kwargs: graphs.run(None, self._model, **kwargs), inputs)
            return self._run(self._query_model, inputs)

    def _run(self, forward: Callable[..., torch.Tensor], inputs: Inputs) -> list[Vectors]:
        with torch.inference_mode():
            output = forward(**inputs, use_cache=False).float().cpu().numpy()
        rows = [each[mask] for each, mask in zip(output, inputs["attention_mask"].bool().cpu().numpy(), strict=True)]
        if not all(np.isfinite(each).all() for each in rows):
            advice = "Its weights are damaged" if self.info.dtype == "float32" else "Load it with dtype='float32'"
            raise ModelError(f"{self.info.name} gave non-finite vectors in {self.info.dtype}. {advice}.")
        return checked(rows, len(rows), self.info.name)
