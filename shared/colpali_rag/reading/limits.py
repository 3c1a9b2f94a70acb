"""The bounds on what is read."""

from dataclasses import dataclass

from colpali_rag.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Bounds on what is read. A file past one is refused, with the name of the limit.

    Args:
        max_bytes: The size of one file.
        max_pages: The number of pages in one file.
        max_pixels: The width times the height of one picture in an image file.
        max_seconds: The time to open a file, to convert an Office file, or to render one page.

    Raises:
        InputError: A limit is not a number above 0.
    """

    max_bytes: int = 2 * 1024**3
    max_pages: int = 20_000
    max_pixels: int = 300_000_000
    max_seconds: float = 120

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value > 0:
                raise InputError(f"{name} must be a number above 0, not {value!r}.")


def past_limit(what: str, name: str, limit: float) -> str:
    return f"{what}, over the limit of {limit:,}. Raise it with Limits({name}=...) or --{name.replace('_', '-')}."
