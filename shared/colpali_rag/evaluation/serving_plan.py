"""What it costs to answer queries, and how one GPU is shared between the retriever and an answer model."""

import math
from typing import Literal, NamedTuple

from colpali_rag.encoders.local.installation import check_torch
from colpali_rag.encoders.options import DEFAULT_MODEL

Basis = Literal["measured", "given", "computed"]

_HOURS_A_MONTH = 730
_PAGES_A_BATCH = 16
# What each process takes for CUDA itself and for its allocator's slack.
_RUNTIME_BYTES = 10**9


class Figure(NamedTuple):
    """A number, and where it comes from. One that does not exist is None."""

    value: float | None
    basis: Basis


def query_costs(rate: Figure, price_per_hour: float, api_price_per_1000: float | None) -> dict[str, Figure]:
    """The machine is paid for all month, and the cost of 1,000 queries is that when it is kept busy."""
    assert rate.value
    per_1000 = 1000 * price_per_hour / 3600 / rate.value
    figures = {"cost_per_1000_queries": Figure(per_1000, "computed")}
    if api_price_per_1000 is not None:
        queries = None
        if per_1000 < api_price_per_1000:
            queries = math.ceil(1000 * _HOURS_A_MONTH * price_per_hour / api_price_per_1000)
        figures["api_price_per_1000_queries"] = Figure(api_price_per_1000, "given")
        figures["break_even_queries_a_month"] = Figure(queries, "computed")
    return figures


def gpu_budget(
    model: str | None, vectors_a_page: int, answer_model: str, gpu_bytes: int, context_tokens: int
) -> dict[str, Figure]:
    """vLLM gets all that the retriever leaves. Its share is None if not one conversation would fit in that."""
    check_torch()
    from colpali_rag.encoders.local.gpu.footprint import footprint

    retriever = footprint(model or DEFAULT_MODEL)
    answerer = footprint(answer_model)
    batch = _PAGES_A_BATCH * vectors_a_page * retriever.activations_a_token
    for_retriever = retriever.weights + batch + _RUNTIME_BYTES

    share = math.floor(100 * (gpu_bytes - for_retriever) / gpu_bytes) / 100
    working = context_tokens * answerer.activations_a_token + _RUNTIME_BYTES
    cache = context_tokens * answerer.cache_a_token
    conversations = max(int((share * gpu_bytes - answerer.weights - working) // cache), 0)
    return {
        "gpu_bytes": Figure(gpu_bytes, "given"),
        "retriever_weights_bytes": Figure(retriever.weights, "computed"),
        "retriever_total_bytes": Figure(for_retriever, "computed"),
        "answer_model_weights_bytes": Figure(answerer.weights, "computed"),
        "cache_for_one_conversation_bytes": Figure(cache, "computed"),
        "conversations_at_once": Figure(conversations, "computed"),
        "vllm_gpu_memory_utilization": Figure(share if conversations else None, "computed"),
    }
