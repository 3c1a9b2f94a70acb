"""A page that the model was shown, as a place to look facts up."""

import functools
import logging
from collections.abc import Sequence

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.text.facts import Phrase, Printed
from colpali_rag.types import Box, Page, layout_of
from colpali_rag.types.geometry import NO_LAYOUT, Layout

logger = logging.getLogger(__name__)


class Evidence:
    """The text of a page or a passage, and for a page with an original, where each character of it stands."""

    def __init__(self, context: Page | str) -> None:
        self.page = context if isinstance(context, Page) else None
        self._printed = Printed(context.text if isinstance(context, Page) else context)
        self.has_text = bool(self._printed.text.strip())
        # OCR misreads about one figure in ten, so what it lacks may still be on the page.
        self.is_ocr = self.page is not None and self.page.text_source == "ocr"

    def prints(self, fact: Phrase) -> bool:
        return bool(fact.places(self._printed))

    def boxes(self, facts: Sequence[Phrase]) -> list[Box]:
        if not facts:
            return []
        return self._layout.around_lines(span for fact in facts for span in fact.places(self._laid_out))

    @functools.cached_property
    def _layout(self) -> Layout:
        try:
            return layout_of(self.page) if self.page else NO_LAYOUT
        except (NotFoundError, StoreError) as error:
            # The answer stands without its boxes.
            logger.warning("%s", error)
            return NO_LAYOUT

    @functools.cached_property
    def _laid_out(self) -> Printed:
        return Printed(self._layout.text)
