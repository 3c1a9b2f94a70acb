"""How far the grid of an encoder's vectors reaches, for models that pad a page."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class _MayPad(Protocol):
    def extent(self, size: tuple[int, int]) -> tuple[float, float]: ...


def grid_extent(encoder: object, size: tuple[int, int]) -> tuple[float, float]:
    """The width and height of `encoder.locate`'s grid, as shares of the page's, from its top left corner."""
    return encoder.extent(size) if isinstance(encoder, _MayPad) else (1.0, 1.0)
