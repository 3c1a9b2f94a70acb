"""What torch cannot carry into a forked process: a GPU, and its pool of threads."""

import threading

import torch

from colpali_rag.errors import ModelError
from colpali_rag.ipc.forks import watch_forks


class _Runtime:
    """The kinds of GPU that this process has used, and those that its parent had."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.inherited: set[str] = set()
        watch_forks(self)

    def forked(self) -> None:
        self.inherited = set(self.used)

        # OpenMP keeps a pool for each thread, and this one's has gone, so it would hang at its next parallel step.
        count = torch.get_num_threads()
        if count > 1:
            torch.set_num_threads(1)
            # Set from another thread, the number holds for all that start later, such as an encoder's own.
            restoring = threading.Thread(target=torch.set_num_threads, args=(count,))
            restoring.start()
            restoring.join()


_runtime = _Runtime()


def claim(device: torch.device) -> None:
    """Note that a device is about to be used, or refuse where that would crash."""
    if device.type in _runtime.inherited:
        raise ModelError(
            f"This process was forked after a model had run on {device.type}, which cannot be used after a fork. "
            "Load the model in each worker (gunicorn without --preload), or give the URL of `colpali-rag serve` as "
            "model=."
        )
    if device.type != "cpu":
        _runtime.used.add(device.type)
