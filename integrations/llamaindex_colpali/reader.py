"""Read files as page nodes."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from llama_index.core.readers.base import BaseReader
from llama_index.core.readers.file.base import is_default_fs

from colpali_rag import read_pages
from llamaindex_colpali.nodes import to_node


class ColPaliReader(BaseReader):
    """One `ImageNode` a page, which `PageIndex.add_pages` takes. Options are those of `read_pages`."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def lazy_load_data(self, file: Any, extra_info: dict[str, Any] | None = None, fs: Any = None) -> Iterator[Any]:
        # Not ImageDocument, which loses its image in chat engines and in JSON.
        with ExitStack() as stack:
            if fs is not None and not is_default_fs(fs):
                file = (fs.unstrip_protocol(str(file)), stack.enter_context(fs.open(str(file), "rb")))
            for page in read_pages(file, **self._options):
                yield to_node(page, extra=extra_info)
