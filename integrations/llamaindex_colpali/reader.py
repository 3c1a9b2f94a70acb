"""Read files as page nodes."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Unpack

from fsspec import AbstractFileSystem
from llama_index.core.readers.base import BaseReader
from llama_index.core.readers.file.base import is_default_fs
from llama_index.core.schema import ImageNode

from colpali_rag import read_pages
from colpali_rag.adapters import ReadOptions, Sources, check_read_options
from llamaindex_colpali.nodes import to_node


class ColPaliReader(BaseReader):
    """Reads one `ImageNode` a page, and needs no model. `PageIndex.add_pages` takes them.

    Args:
        **options: `password`, `name`, `root`, `image_size` and `limits`, as `read_pages` takes them.

    Raises:
        InputError: An option is unknown, or its value cannot be used.

    Example:
        ```python
        from llama_index.core import SimpleDirectoryReader

        from llamaindex_colpali import ColPaliReader

        reader = SimpleDirectoryReader(input_files=["reports/annual.pdf"], file_extractor={".pdf": ColPaliReader()})
        first = reader.load_data()[0]
        print(first.metadata["file_name"], first.metadata["page_number"])
        # annual.pdf 1
        ```
    """

    def __init__(self, **options: Unpack[ReadOptions]) -> None:
        check_read_options(options)
        self._options = options

    def lazy_load_data(  # type: ignore[override]
        self, file: Sources, extra_info: dict[str, Any] | None = None, fs: AbstractFileSystem | None = None
    ) -> Iterator[ImageNode]:
        """Render the pages one at a time. `load_data` takes the same arguments, and gives a list.

        Args:
            file: Files, folders, URLs or bytes. With `fs`, one path on it.
            extra_info: Added to each node's metadata.
            fs: The file system that holds `file`, if it is not the local one.

        Yields:
            A node for each page.

        Raises:
            ReadError: A file cannot be read.
        """
        # Not ImageDocument, which loses its image in chat engines and in JSON.
        with ExitStack() as stack:
            if fs is not None and not is_default_fs(fs):
                file = (fs.unstrip_protocol(str(file)), stack.enter_context(fs.open(str(file), "rb")))
            for page in read_pages(file, **self._options):
                yield to_node(page, extra=extra_info)
