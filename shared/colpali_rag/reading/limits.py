"""The bounds on what is read."""

from dataclasses import dataclass

from colpali_rag.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Files past these are refused by name. `max_seconds` is for opening a file or rendering one page."""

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
