"""Routes that make the service an encoder for other processes."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from colpali_rag import InputError, ModelError, PageIndex
from colpali_rag.adapters import decode_image
from colpali_rag.service.middleware.body_limit import EMBEDDINGS_MB, MB
from colpali_rag.service.schemas import Embeddings, EmbeddingsRequest, WordsRequest
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import pack

Side = Annotated[int, Query(ge=1, le=8192)]


def model_routes(index: PageIndex) -> APIRouter:
    router = APIRouter()

    @router.get("/model")
    def model() -> dict[str, Any]:
        encoder = index.encoder
        return {"info": asdict(encoder.info), "page_edge": encoder.page_edge, "probe": encoder.probe}

    @router.get("/model/layout")
    def layout(width: Side, height: Side) -> dict[str, Any]:
        """Which vector lies in each cell of a grid over an image of this size, and how far the grid reaches."""
        if max(width, height) > 100 * min(width, height):
            raise InputError("One side may be at most 100 times the other.")
        try:
            grid, total = index.encoder.locate((width, height))
        except ModelError as error:
            raise HTTPException(409, str(error)) from None
        return {"grid": grid.tolist(), "vectors": total, "extent": index.encoder.extent((width, height))}

    @router.post("/model/words")
    def words(body: WordsRequest) -> list[tuple[str, list[int]]]:
        """Each word of a query, with the rows of its vectors."""
        return index.encoder.words(check_queries([body.query])[0])

    @router.post("/embeddings", max_body_size=EMBEDDINGS_MB * MB)
    def embeddings(body: EmbeddingsRequest) -> Embeddings:
        encoder = index.encoder
        vectors = encoder.encode_queries(body.queries) + encoder.encode_pages([decode_image(i) for i in body.images])
        return Embeddings(vectors=[pack(each, "<f4") for each in vectors], probe=encoder.probe["query"][-64:])

    return router
