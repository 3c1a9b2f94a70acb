"""Load files as page documents."""

from collections.abc import Iterator
from typing import Any

from langchain_core.document_loaders import BaseLoader
from langchain_core.documents import Document

from colpali_rag import read_pages
from langchain_colpali.documents import to_document


class ColPaliLoader(BaseLoader):
    """One `Document` a page, which `PageIndex.add_pages` takes. Options are those of `read_pages`."""

    def __init__(self, file_path: Any, **options: Any) -> None:
        self._source, self._options = file_path, options

    def lazy_load(self) -> Iterator[Document]:
        for page in read_pages(self._source, **self._options):
            yield to_document(page)
