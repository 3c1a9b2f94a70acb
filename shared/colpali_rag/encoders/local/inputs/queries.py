"""Turn queries into a model's input tensors, and say which tokens are which word."""

import copy
import itertools
import os
import re
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from colpali_rag.encoders.base import QueryWord
from colpali_rag.encoders.families import Family, Prompts
from colpali_rag.encoders.local.inputs.pages import Inputs
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.errors import InputError

MAX_QUERY_TOKENS = 512


class QueryInputs:
    def __init__(self, processor: Any, family: Family, prompts: Prompts, device: torch.device) -> None:
        # A tokenizer of its own, so that a query never waits for the page lane's.
        self._processor = copy.deepcopy(processor)
        self._lock = ForkSafeLock()
        self._family = family
        self._prompts = prompts
        self._device = device
        markup = [token for token in processor.tokenizer.get_added_vocab() if re.fullmatch(r"[<\[].+[>\]]", token)]
        self._markup = re.compile("|".join(map(re.escape, markup)) or r"(?!)")

    def tokenize(self, text: str) -> Inputs:
        prompt = self._prompts.query_prefix + self._as_text(text) + self._prompts.query_suffix
        with self._lock:
            tokens = {key: value[0] for key, value in self._processor.process_texts([prompt]).items()}
        length = len(tokens["input_ids"])
        if length > MAX_QUERY_TOKENS:
            raise InputError(f"The query has {length} tokens; the limit is {MAX_QUERY_TOKENS}. Shorten it.")
        if self._family.bidirectional:  # Without these, PaliGemma masks a padded batch causally.
            tokens["token_type_ids"] = torch.zeros_like(tokens["input_ids"])
        return tokens

    def batch(self, queries: list[Inputs]) -> Inputs:
        """Padded on the right, so that a token's position does not depend on the batch."""
        padding = {"input_ids": self._processor.tokenizer.pad_token_id or 0}
        inputs = {}
        for key in queries[0]:
            rows = [query[key] for query in queries]
            inputs[key] = pad_sequence(rows, batch_first=True, padding_value=padding.get(key, 0)).to(self._device)
        return inputs

    def words(self, query: str) -> list[QueryWord]:
        ids = self.tokenize(query)["input_ids"].tolist()
        with self._lock:
            decode = self._processor.tokenizer.decode
            whole = decode(ids)
            starts = [decode(ids[:end]) for end in range(len(ids) + 1)]
        # A token that ends inside a character decodes to a stand-in, and shares that character's place.
        ends = [len(os.path.commonprefix([start, whole])) for start in starts]  # noqa: RUF071 (these are not paths)
        spans = [(begin, max(end, begin + 1)) for begin, end in itertools.pairwise(ends)]
        # Or the query "mask" would be found in a "<mask>" after it.
        whole = self._markup.sub(lambda match: " " * len(match[0]), whole)
        found: list[QueryWord] = []
        cursor = max(whole.rfind(self._as_text(query).strip()), 0)
        for word in re.findall(r"\w+(?:[.,'\u2019-]\w+)*", query):
            at = whole.find(word, cursor)
            if at >= 0:
                cursor = at + len(word)
                found.append((word, [row for row, (begin, end) in enumerate(spans) if begin < cursor and end > at]))
        return found

    def _as_text(self, text: str) -> str:
        """Break up "<image>" and the like, which the tokenizer would take for control tokens."""
        return self._markup.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)
