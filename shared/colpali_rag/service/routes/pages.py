"""Routes that show one page, and say where things are on it."""

import functools
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from colpali_rag import Page, PageIndex
from colpali_rag.service.access import Reader
from colpali_rag.service.schemas import BoxSides, PlacedWord, ShownPage
from colpali_rag.types import Drawing
from colpali_rag.util.images import JPEG, to_jpeg

_LARGEST_DRAWING = 4096
_A_JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {JPEG: {}}}}

Size = Annotated[int | None, Query(ge=16)]


def page_routes(index: PageIndex) -> APIRouter:
    router = APIRouter()

    def page_in_scope(page_id: str, access: Reader) -> Page:
        return access.page(index, page_id)

    in_scope = Depends(page_in_scope)

    @functools.cache
    def usual_size() -> int:
        """It is fixed once the index has a page."""
        return int(index.info()["image_size"])

    @router.get("/pages")
    def describe(page: Annotated[Page, in_scope]) -> ShownPage:
        return ShownPage.of_page(page)

    @router.get("/pages/image", response_class=Response, responses=_A_JPEG)
    def image(page: Annotated[Page, in_scope], size: Size = None) -> Response:
        """`size` is the longest edge. A page is enlarged only where its original is kept, and up to 4,096 pixels."""
        if size and isinstance(page.loader, Drawing) and min(size, _LARGEST_DRAWING) > usual_size():
            return Response(to_jpeg(page.image(min(size, _LARGEST_DRAWING))), media_type=JPEG)
        return Response(page.jpeg(size), media_type=JPEG)

    @router.get("/pages/crop", response_class=Response, responses=_A_JPEG)
    def crop(
        page: Annotated[Page, in_scope], left: float, top: float, right: float, bottom: float, size: Size = None
    ) -> Response:
        """A region, given in shares of the page. `size` is its longest edge, up to 4,096 pixels."""
        region = page.crop((left, top, right, bottom), size and min(size, _LARGEST_DRAWING))
        return Response(to_jpeg(region), media_type=JPEG)

    @router.get("/pages/words")
    def words(page: Annotated[Page, in_scope]) -> list[PlacedWord]:
        """Empty with no text layer or no original."""
        return [PlacedWord(text=word.text, box=word.box) for word in page.words()]

    @router.get("/pages/find")
    def find(page: Annotated[Page, in_scope], text: Annotated[str, Query(max_length=2000)]) -> list[BoxSides]:
        """Where a word, figure or phrase is printed."""
        return list(page.find(text))

    @router.get("/pages/heatmap", response_class=Response, responses=_A_JPEG)
    def heatmap(page: Annotated[Page, in_scope], query: str, word: str | None = None, size: Size = None) -> Response:
        """`size` is the longest edge, up to 4,096 pixels."""
        return Response(
            to_jpeg(index.explain(query, page).image(word, size and min(size, _LARGEST_DRAWING))), media_type=JPEG
        )

    @router.get("/pages/regions")
    def regions(
        page: Annotated[Page, in_scope], query: str, n: Annotated[int, Query(ge=1, le=100)] = 3
    ) -> list[BoxSides]:
        """The regions that matched best, the best first."""
        return list(index.explain(query, page).regions(n))

    return router
