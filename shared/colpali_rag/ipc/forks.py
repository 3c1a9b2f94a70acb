"""What a forked process must not keep of its parent's: connections, file locks, and locks of other threads."""

import os
import sys
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def forked(self) -> None:
        """Runs in the child, before anything else."""


# Held while a descriptor is open that no `forked` knows of.
no_fork = threading.RLock()
_watched: weakref.WeakSet[Forkable] = weakref.WeakSet()


def watch_forks(thing: Forkable) -> None:
    _watched.add(thing)


def _in_child() -> None:
    no_fork.release()
    for thing in list(_watched):
        thing.forked()


if sys.platform != "win32":
    os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_in_child)
