"""Explain an absent or broken torch installation, before another import fails on it obscurely."""

from importlib import metadata
from importlib.util import find_spec

from colpali_rag.errors import LIGHT, ModelError, distribution_name, full_install_command

_MODEL_LIBRARIES = ("torch", "torchvision", "transformers", "colpali_engine", "accelerate", "safetensors")


def check_torch() -> None:
    if missing := next((name for name in _MODEL_LIBRARIES if find_spec(name) is None), None):
        why = f"{LIGHT} leaves out" if distribution_name() == LIGHT else "is not installed"
        raise ModelError(
            f"Running a model in this process needs {missing}, which {why}. A page model can run elsewhere: give "
            "the URL of `colpali-rag serve` as model= or --model. To run models here, get the full install: "
            f"{full_install_command()}"
        )
    try:
        import torchvision  # noqa: F401 (imported to see it fail)
    except (RuntimeError, ImportError, AttributeError, OSError) as error:
        installed = {each.name: each.version for each in metadata.distributions()}
        raise ModelError(
            f"torch {installed.get('torch')} and torchvision {installed.get('torchvision')} do not work "
            f"together ({error}). Install both in one command, from one source: "
            'pip install --force-reinstall "torch<2.14" torchvision'
        ) from error
