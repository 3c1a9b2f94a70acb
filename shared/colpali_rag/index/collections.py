"""The indexes at one location."""

from colpali_rag.index.page_index import PageIndex
from colpali_rag.store.connect import Location, ServerOptions, collections_at


def list_collections(
    location: Location | PageIndex, *, api_key: str | None = None, grpc_port: int | None = None
) -> list[str]:
    """List the indexes in a folder or on a server. A server's other collections are left out.

    Args:
        location: As for `PageIndex`, or an open index, to list it and those beside it.
        api_key: The Qdrant server's key.
        grpc_port: The Qdrant server's gRPC port, if it is not 6334.

    Returns:
        Their names in order, each of which `PageIndex` takes as `collection`.

    Raises:
        StoreError: The folder or server cannot be read.
    """
    if isinstance(location, PageIndex):
        return location._store.siblings()
    return collections_at(location, ServerOptions(api_key, grpc_port))
