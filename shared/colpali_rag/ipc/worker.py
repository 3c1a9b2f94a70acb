"""An object that lives in a child process, for native code that may hang, crash or hold the GIL.

This is not `multiprocessing`, which re-imports `__main__` (breaking notebooks and unguarded scripts) and
refuses to start from a daemon process. Pickles pass only over the private pipes between the two.
"""

import contextlib
import ctypes
import functools
import importlib
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, Any, cast

from colpali_rag.errors import ColPaliRagError
from colpali_rag.ipc.forks import no_fork, watch_forks

ParentCallback = Callable[..., Any]

_PR_SET_PDEATHSIG = 1
# This stands in a reply in place of whether the call succeeded.
_ASKING = None


class WorkerFailedError(Exception):
    """The child died, ran out of time, or raised something that is not one of our errors."""


class WorkerProcess:
    """Calls methods of `module:Class(*args)` in another process, restarting it when it has died."""

    def __init__(self, target: str, *args: Any) -> None:
        self._target = target
        self._args = args
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self.owner = os.getpid()
        watch_forks(self)

    def forked(self) -> None:
        """Let go of the parent's pipes, or its child would not see it die."""
        process = self._process
        self._process = None
        if process is not None:
            for pipe in (process.stdin, process.stdout):
                # Closing the buffer would wait for its lock, and send what the parent had half written.
                cast(io.BufferedReader, pipe).raw.close()

    def call(self, method: str, *args: Any, timeout: float | None = None, answer: ParentCallback | None = None) -> Any:
        """`answer` is called with whatever the child gives to `ask_parent` meanwhile."""
        if self.owner != os.getpid():
            raise WorkerFailedError("it was opened before a fork; open it in the process that uses it")
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.kill()
                with no_fork:
                    self._process = _spawn()
                try:
                    self._exchange(self._process, (self._target, self._args), None, None)
                except BaseException:
                    self.kill()
                    raise
            return self._exchange(self._process, (method, args), timeout, answer)

    def kill(self) -> None:
        process = self._process
        self._process = None
        if process is not None:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _exchange(
        self, process: subprocess.Popen[bytes], request: Any, timeout: float | None, answer: ParentCallback | None
    ) -> Any:
        assert process.stdin and process.stdout
        message = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(timeout, expire) if timeout else None
        try:
            if timer:
                timer.start()
            while True:
                process.stdin.write(message)
                process.stdin.flush()
                succeeded, value = pickle.load(process.stdout)
                if succeeded is not _ASKING:
                    break
                assert answer
                message = pickle.dumps(answer(*value), pickle.HIGHEST_PROTOCOL)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.kill()
            if expired.is_set():
                raise WorkerFailedError(f"it timed out after {timeout:g} s") from None
            raise WorkerFailedError(f"its process crashed with status {process.returncode}") from None
        except BaseException:
            # After Ctrl-C the reply is still in the pipe, where the next call would take it for its own.
            self.kill()
            raise
        finally:
            if timer:
                timer.cancel()
        if not succeeded:
            raise value
        return value


def child_environment() -> dict[str, str]:
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
    }


def _spawn() -> subprocess.Popen[bytes]:
    started: Future[subprocess.Popen[bytes]] = Future()
    environment = child_environment()

    # Linux's parent-death signal follows the spawning *thread*, so that thread must outlive the child.
    def keep() -> None:
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from colpali_rag.ipc.worker import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                # Ctrl-C is the parent's to handle. Windows has no sessions, but spares a new group.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            started.set_exception(WorkerFailedError(f"its process could not start: {error}"))
        else:
            started.set_result(process)
            process.wait()

    threading.Thread(target=keep, name="colpali-rag-child", daemon=True).start()
    return started.result()


def serve() -> None:
    """The child's main loop. It ends when the parent's end of the pipe closes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = _replies()
    instance = None
    while True:
        try:
            name, args = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        reply: tuple[bool, Any]
        try:
            if instance is None:
                module, _, factory = name.partition(":")
                instance = getattr(importlib.import_module(module), factory)(*args)
                reply = (True, None)
            else:
                reply = True, getattr(instance, name)(*args)
        except ColPaliRagError as error:
            reply = False, error
        except BaseException as error:
            # A Rust panic is not an Exception.
            reply = False, WorkerFailedError(f"{type(error).__name__}: {error}")
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def ask_parent(*args: Any) -> Any:
    """In a child, during a call: have the caller's `answer` run."""
    pickle.dump((_ASKING, args), _replies(), pickle.HIGHEST_PROTOCOL)
    _replies().flush()
    return pickle.load(sys.stdin.buffer)


@functools.cache
def _replies() -> IO[bytes]:
    replies = os.fdopen(os.dup(1), "wb")
    # A library's stray print must not land among the replies.
    os.dup2(2, 1)
    return replies


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
