"""Explain a broken torch installation, before another import fails on it obscurely."""

from importlib import metadata

from colpali_rag.errors import ModelError


def check_torch() -> None:
    try:
        import torchvision  # noqa: F401 (imported to see it fail)
    except (RuntimeError, ImportError, AttributeError, OSError) as error:
        installed = {each.name: each.version for each in metadata.distributions()}
        raise ModelError(
            f"torch {installed.get('torch')} and torchvision {installed.get('torchvision')} do not work "
            f"together ({error}). Install both in one command, from one source: "
            'pip install --force-reinstall "torch<2.14" torchvision'
        ) from error
