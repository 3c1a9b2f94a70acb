"""Keep threads from using a device at once, where that is unsafe."""

import contextlib
import threading
from typing import Any

import torch

# Two threads that launch work on MPS can crash the process, whichever models they run (pytorch#197805).
_LOCKS = {"mps": threading.RLock()}


def device_lock(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Hold it from the first copy to the device until the last copy back, and wait for no other thread meanwhile."""
    return _LOCKS.get(device.type) or contextlib.nullcontext()
