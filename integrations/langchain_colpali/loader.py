"""Load files as page documents."""

from collections.abc import Iterator
from typing import Unpack

from langchain_core.document_loaders import BaseLoader
from langchain_core.documents import Document

from colpali_rag import read_pages
from colpali_rag.adapters import ReadOptions, Sources, check_read_options
from langchain_colpali.documents import to_document


class ColPaliLoader(BaseLoader):
    """Loads one `Document` a page, with its image, and needs no model. `PageIndex.add_pages` takes them.

    Args:
        file_path: Files, folders, URLs, or bytes with a `name`.
        **options: `password`, `name`, `root`, `image_size` and `limits`, as `read_pages` takes them.

    Raises:
        InputError: An option is unknown, or its value cannot be used.

    Example:
        ```python
        from langchain_colpali import ColPaliLoader

        first = ColPaliLoader("reports/annual.pdf").load()[0]
        print(first.metadata["file_name"], first.metadata["page_number"])
        # annual.pdf 1
        ```
    """

    def __init__(self, file_path: Sources, **options: Unpack[ReadOptions]) -> None:
        check_read_options(options)
        self._source = file_path
        self._options = options

    def lazy_load(self) -> Iterator[Document]:
        """Render the pages one at a time.

        Yields:
            A document for each page.

        Raises:
            ReadError: A file cannot be read.
        """
        for page in read_pages(self._source, **self._options):
            yield to_document(page)
