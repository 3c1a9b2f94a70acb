"""Every error that the package raises on purpose, and the warning for an option that has no effect."""

import logging
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

FULL = "colpali-rag"
LIGHT = "colpali-rag-light"


class ColPaliRagError(Exception):
    """Base of every error that colpali-rag raises on purpose."""


class InputError(ColPaliRagError, ValueError):
    """An argument cannot be used as given."""


class UnknownOptionError(InputError, TypeError):
    """A keyword argument that nothing takes. It is a `TypeError` too, as Python's own refusal is."""


class NotFoundError(ColPaliRagError, LookupError):
    """An index, document, page or image does not exist."""


class ReadError(ColPaliRagError):
    """A file cannot be turned into pages."""


class ModelError(ColPaliRagError):
    """A model cannot be loaded, computes nonsense, or is not the index's."""


class StoreError(ColPaliRagError):
    """The index cannot be opened, read or written."""


class AnswerError(ColPaliRagError):
    """The language model's server gave no complete answer."""


class MissingExtraError(ColPaliRagError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which is not installed. Run: {install_command(extra)}"
        ) from error


def distribution_name() -> str:
    """Which of our two distributions is installed. With both it is the full one, which has all that the other has."""
    return next((name for name in (FULL, LIGHT) if _is_installed(name)), FULL)


def install_command(extra: str) -> str:
    if extra == "st":  # It brings torch, so the light install's is empty.
        return full_install_command(f'"{FULL}[st]"')
    return f'pip install "{distribution_name()}[{extra}]"'


def full_install_command(requirement: str = FULL) -> str:
    # The two own the same files, so removing the light one afterwards would break the full one.
    first = f"pip uninstall -y {LIGHT} && " if distribution_name() == LIGHT else ""
    return f"{first}pip install {requirement}"


def _is_installed(name: str) -> bool:
    from importlib import metadata  # Slow to import, and every child process imports this file.

    return any(True for _ in metadata.distributions(name=name))


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {_brief(value)}.")


def _brief(value: object) -> str:
    # Python refuses to print an integer of thousands of digits.
    return "a huge negative number" if isinstance(value, int) and value < -(2**63) else reprlib.repr(value)


def warn_no_effect(option: str, reason: str) -> None:
    logger.warning("%s has no effect: %s.", option, reason)
