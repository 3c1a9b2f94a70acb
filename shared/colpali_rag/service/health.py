"""Whether the index answers, for a supervisor that restarts the service when it does not."""

import asyncio
from concurrent.futures import Future

from fastapi import HTTPException

from colpali_rag import ColPaliRagError, PageIndex
from colpali_rag.ipc.threads import in_thread

PATIENCE_SECONDS: float = 4


class Health:
    """A probe of the index. Anyone may ask, so one runs at a time, and a failure says nothing of the index."""

    def __init__(self, index: PageIndex) -> None:
        self._index = index
        self._probe: Future[int] | None = None

    async def check(self) -> dict[str, str]:
        """Status 503 if the index does not answer, as when its storage engine is stopped."""
        if self._probe is None or self._probe.done():
            self._probe = in_thread(self._index.pending)
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._probe), PATIENCE_SECONDS)
        except (TimeoutError, ColPaliRagError):
            raise HTTPException(503, "The index's storage does not answer. See the service's log.") from None
        return {"status": "ok"}
