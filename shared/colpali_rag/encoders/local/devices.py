"""Choose where and in what precision a model runs."""

import contextlib
import logging
import re
from typing import Any

import torch

from colpali_rag.encoders.local import forks
from colpali_rag.encoders.local.gpu import cuda
from colpali_rag.encoders.locks import ForkSafeLock
from colpali_rag.errors import InputError, ModelError, warn_no_effect

logger = logging.getLogger(__name__)

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_UNITS = {"MB": 10**6, "GB": 10**9, "MIB": 2**20, "GIB": 2**30}
_ROOM_FOR_COLQWEN2 = 8 * 2**30
_caps: dict[torch.device, float] = {}  # In bytes. Like torch's own, each lasts as long as the process.
# Two threads that launch work on MPS can crash the process, whichever models they run (pytorch#197805).
_LOCKS = {"mps": ForkSafeLock()}


def choose_device(device: str | None) -> torch.device:
    if device is None or device == "auto":
        device = _best_device()
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", str(device)):
        raise InputError(f"device must be cpu, mps, cuda or cuda:N, not {device!r}.")
    chosen = torch.device(device)
    if chosen.type == "cuda":
        if problem := cuda.why_unusable(chosen.index):
            raise ModelError(f"device={device} was asked for, but cannot be used. {problem} Or use device='cpu'.")
        return torch.device("cuda", torch.cuda.current_device() if chosen.index is None else chosen.index)
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise ModelError("device=mps was asked for, but torch has no Apple GPU here. Use device='cpu'.")
    return chosen


def _best_device() -> str:
    if cuda.is_expected():
        problem = cuda.why_unusable()
        if problem is None:
            return "cuda"
        logger.warning(
            "THE GPU CANNOT BE USED, so the model runs on the CPU, many times more slowly. %s "
            "To choose the CPU without this warning, use device='cpu' or --device cpu.",
            problem,
        )
    return "mps" if torch.backends.mps.is_available() else "cpu"


def parse_dtype(dtype: object) -> torch.dtype | None:
    """None if the choice is left to us."""
    if dtype in (None, "auto"):
        return None
    name = dtype_name(dtype)
    if name not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    return _DTYPES[name]


def default_dtype(device: torch.device, float16_safe: bool) -> torch.dtype:
    if device.type != "cuda":  # Half precision is slow on most CPUs, and gives NaN on MPS.
        return torch.float32
    if torch.cuda.get_device_capability(device)[0] >= 8:
        return torch.bfloat16
    return torch.float16 if float16_safe else torch.float32


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def default_model(device: torch.device) -> tuple[str, int | None]:
    """Version 0.1's default: the best that fits the device and its `limit_memory`, and the resolution to run it at."""
    if device.type == "cpu":
        return "vidore/colSmol-256M", 1024
    if device.type == "cuda":
        room = torch.cuda.mem_get_info(device)[0]
        needed = _ROOM_FOR_COLQWEN2
    else:
        room = torch.mps.recommended_max_memory()
        needed = 2 * _ROOM_FOR_COLQWEN2  # It runs in float32 there.
    name = "vidore/colqwen2-v1.0" if min(room, _caps.get(device, room)) >= needed else "vidore/colSmol-256M"
    return name, None


def limit_memory(device: torch.device, limit: float | str | None) -> None:
    """Cap what this process takes of the card. Past the cap, torch raises and the batch is halved."""
    if limit is None:
        return
    if isinstance(limit, str):
        size = re.fullmatch(r"(\d+\.?\d*) *([MG]I?B)", limit.upper())
        if size:
            limit = float(size[1]) * _UNITS[size[2]]
    if isinstance(limit, str) or not (0 < limit <= 1 or limit >= 2**20):
        raise InputError(f"max_gpu_memory is a size such as '12GB', bytes, or a share up to 1, not {limit!r}.")
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        _caps[device] = limit * total if limit <= 1 else min(limit, total)
        torch.cuda.set_per_process_memory_fraction(float(_caps[device] / total), device)
    elif device.type == "mps":
        total = torch.mps.recommended_max_memory()
        _caps[device] = limit * total if limit <= 1 else min(limit, total)
        torch.mps.set_per_process_memory_fraction(float(_caps[device] / total))
    else:
        warn_no_effect("max_gpu_memory", "the model runs on the CPU")


def avoid_planned_attention(device: torch.device) -> None:
    """On an H100 or later, torch prefers cuDNN's attention, which stops to build a plan for each new shape.

    Pages, batches and queries bring new shapes all the time. The switch is the process's, so two threads could not
    each set and restore it.
    """
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search("out of memory|can't allocate memory", str(error)))
    )


def peak_gpu_memory(device: str) -> int:
    return torch.cuda.max_memory_allocated(device)


def device_lock(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Hold it from the first copy to the device until the last copy back, and wait for no other thread meanwhile."""
    forks.claim(device)
    return _LOCKS.get(device.type) or contextlib.nullcontext()
