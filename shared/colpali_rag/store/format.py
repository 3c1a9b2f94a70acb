"""The version of the stored format. It has a module of its own, since the engine's process needs nothing else."""

from colpali_rag.errors import StoreError

FORMAT_VERSION = 3


def check_format(found: object, where: str) -> None:
    if found not in range(1, FORMAT_VERSION + 1):
        raise StoreError(
            f"{where} has format version {found}, but this colpali-rag reads up to version {FORMAT_VERSION}. "
            "Upgrade colpali-rag."
        )
