"""Routes that list, count, change and remove what the index holds."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from colpali_rag import Document, InputError, PageIndex, Report, list_collections
from colpali_rag.service.access import CHANGES_WHOLE_INDEX, WHOLE_INDEX, Reader, Writer
from colpali_rag.service.schemas import Body, Exact
from colpali_rag.util.strings import json_object

WhereText = Annotated[str | None, Query(description="A filter, in JSON.")]


class MetadataChange(Body):
    metadata: dict[str, Any]
    merge: bool = Field(default=True, description="Keep the keys that `metadata` lacks.")


class Deletion(Body):
    where: dict[str, Any]


def managing_routes(index: PageIndex) -> APIRouter:
    router = APIRouter()

    @router.get("/documents")
    def documents(
        access: Reader,
        where: WhereText = None,
        limit: Annotated[int | None, Query(ge=1)] = None,
        after: str | None = None,
    ) -> list[Document]:
        """In order of source. `after` is the last source of the page before."""
        return index.documents(access.where(_filter(where)), limit=limit, after=after)

    @router.get("/count")
    def count(access: Reader, where: WhereText = None) -> dict[str, int]:
        return {"pages": index.count(access.where(_filter(where)))}

    @router.patch("/documents")
    def update_metadata(source: str, body: MetadataChange, access: Writer, exact: Exact = False) -> Document:
        source, exact = access.resolve(index, source, exact=exact, to_change=True)
        access.check_labels(body.metadata)
        metadata = body.metadata if body.merge else {**body.metadata, **access.labels()}
        return index.update_metadata(source, metadata, merge=body.merge, exact=exact)

    @router.post("/documents/delete")
    def delete_where(body: Deletion, access: Writer) -> Report:
        # An empty filter is refused, with a scope as without one.
        return index.delete_where(body.where and (access.where(body.where) or {}))

    @router.get("/collections", dependencies=WHOLE_INDEX)
    def collections() -> list[str]:
        return list_collections(index)

    @router.delete("/collections", dependencies=CHANGES_WHOLE_INDEX)
    def drop(name: str) -> dict[str, str]:
        """Only the collection that is served, whose name confirms it. The service then answers 503."""
        if name != index.collection:
            raise InputError(f"This service can drop only its own collection, {index.collection!r}.")
        index.drop()
        return {"dropped": name}

    return router


def _filter(text: str | None) -> dict[str, Any] | None:
    return None if text in (None, "null") else json_object(str(text), "where")
