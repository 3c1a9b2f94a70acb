"""Load the model as the server starts, since a client gives up on a call after about a minute."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp.server.mcpserver.exceptions import ToolError

from colpali_rag import ColPaliRagError, PageIndex

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 40


class WarmUp:
    """A load of an index's model, on a thread that does not delay the server's start or end."""

    def __init__(self, index: PageIndex) -> None:
        self._index = index
        self._ended = threading.Event()
        self._ended.set()

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        self._ended.clear()
        threading.Thread(target=self._load, name="colpali-rag-warm", daemon=True).start()
        yield

    def wait(self) -> None:
        if not self._ended.wait(_PATIENCE_SECONDS):
            raise ToolError('The model is still loading. Search with mode="text", or try again in a minute.')

    def _load(self) -> None:
        try:
            # With no vectors to search, it would be downloaded for nothing.
            if self._index.count() > self._index.pending():
                self._index.encoder.probe  # noqa: B018 (loads and warms the model)
        except ColPaliRagError as error:
            logger.warning("The model cannot be loaded. Text search works, and a visual one tries again. %s", error)
        finally:
            self._ended.set()
