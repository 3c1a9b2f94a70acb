"""How the pages of one document are to be shown: drawn from its original, or from stored images."""

from dataclasses import replace

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import NotFoundError, ReadError, StoreError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.reading.render import Recipe, Rendered, Renderer
from colpali_rag.store.models import OriginalRef, Settings, StoredPage
from colpali_rag.store.originals import Originals, parts_of
from colpali_rag.util.images import to_png
from colpali_rag.util.vectors import Vectors

# A picture is decoded whole for any view of it, so a larger one gets images too.
_SLOW_PICTURE_BYTES = 4 << 20


class ImagePolicy:
    """The decision of what to store so that one document's pages can be shown. Make it once the input is inspected."""

    def __init__(self, index: IndexContext, given: DocumentInput, content: str, settings: Settings) -> None:
        self._given = given
        self._content = content
        self._page_renderer = index.page_renderer
        self._image_size = settings.image_size
        self._keeps = settings.originals
        self._draft_edge = max(settings.image_size or 0, index.model.page_edge())
        self._drawn: OriginalRef | None = None
        self._stored_size = settings.image_size

        original = given.original
        if original and settings.originals and settings.image_size:
            self._drawn = OriginalRef(content, original.kind, settings.image_size)
            if original.kind in ("pdf", "office") or original.size <= _SLOW_PICTURE_BYTES:
                self._stored_size = None

    def for_model(self, encoder: BaseEncoder) -> Recipe:
        return Recipe(max(self._image_size or 0, encoder.page_edge), self._stored_size, encoder.prepare)

    def for_text(self) -> Recipe:
        if self._drawn and not self._stored_size:
            return Recipe(None)
        return Recipe(self._draft_edge, self._stored_size, None if self._drawn else to_png)

    def page(self, number: int, rendered: Rendered, vectors: Vectors) -> StoredPage:
        """With no vectors, `rendered` was made `for_text`."""
        page = StoredPage(
            number, vectors, rendered.label, rendered.text, rendered.jpeg, rendered.size, drawn=self._drawn
        )
        return replace(page, draft=rendered.picture) if page.is_pending and not self._drawn else page

    def adopt(self, page: StoredPage, renderer: Renderer) -> StoredPage:
        """A page that was stored for another document, or in another index."""
        if self._drawn:
            return replace(page, drawn=self._drawn, draft=None, jpeg=page.jpeg if self._stored_size else None)
        if page.drawn is None:
            return page
        if self._keeps and page.drawn.content == self._content:
            return page
        if not page.is_pending and not self._image_size:
            return replace(page, drawn=None, jpeg=None)
        edge = self._draft_edge if page.is_pending else self._image_size
        rendered = self._draw(page, page.drawn, renderer, Recipe(edge, self._image_size, to_png))
        return replace(page, drawn=None, jpeg=rendered.jpeg, draft=rendered.picture if page.is_pending else None)

    def keep(self, originals: Originals, again: bool = False) -> None:
        original = self._given.original
        if self._drawn and original and not originals.keep(self._content, original, again):
            raise ReadError("The file changed while it was being read. Add it again once it is complete.")

    def _draw(self, page: StoredPage, drawn: OriginalRef, renderer: Renderer, recipe: Recipe) -> Rendered:
        original = self._given.original
        if original:
            with original.parts[parts_of(original.kind)[-1]]() as file:
                return self._page_renderer.draw_file(renderer, file, drawn, page.number, recipe)
        try:
            return self._page_renderer.draw(renderer, drawn, page.number, self._given.source, recipe)
        except (NotFoundError, StoreError) as error:
            raise ReadError(str(error)) from None
