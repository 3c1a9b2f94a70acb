"""How a model is to be loaded, and which one when none is named."""

from dataclasses import dataclass

from colpali_rag.errors import InputError, require_positive

DEFAULT_MODEL = "Hcompany/NeoMME-260M-Retriever"
# A later commit could change the model's template, which would be refused, or its vectors.
DEFAULT_REVISION = "481083153ac22931afbd614e672212bffbcb666e"
# This takes a fifth of the time that its own 2048 takes.
RESOLUTION_WITHOUT_CUDA = 1024
FIRST_DEFAULTS_DIM = 128  # Of the models that version 0.1 chose.
_RESOLUTIONS = range(64, 4097)


@dataclass(frozen=True)
class LoadOptions:
    """`load_encoder` describes all but the last."""

    revision: str | None = None
    base_revision: str | None = None
    device: str | None = None
    dtype: object = None
    resolution: int | None = None
    dim: int | None = None
    batch_size: int | None = None
    max_gpu_memory: float | str | None = None
    trust_remote_code: bool = False
    api_key: str | None = None
    first_default: bool = False  # With no name, choose as version 0.1 did.

    def __post_init__(self) -> None:
        for name in ("resolution", "dim", "batch_size"):
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name))
        if self.resolution and self.resolution not in _RESOLUTIONS:
            raise InputError(
                f"resolution must be from {_RESOLUTIONS[0]} to {_RESOLUTIONS[-1]} pixels, not {self.resolution}."
            )
