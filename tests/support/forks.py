"""Run part of a test in a forked child, as a pre-fork server's worker does."""

import multiprocessing
import threading
from contextlib import contextmanager


def in_fork(work):
    """What `work` returns in a child. A child that hangs or fails is an assertion error."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()
    try:
        assert ours.poll(60), "The child hangs."
        return ours.recv()
    except EOFError:
        raise AssertionError("The child failed.") from None
    finally:
        child.kill()
        child.join()


@contextmanager
def stopped_in(monkeypatch, owner, name, work):
    """Meanwhile, a thread that runs `work` stands at its first call of `owner.name`, with whatever it holds."""
    reached = threading.Event()
    go = threading.Event()
    real = getattr(owner, name)

    def stop_once(*args, **kwargs):
        if not reached.is_set():
            reached.set()
            go.wait()
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, stop_once)
    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert reached.wait(120)
        yield
    finally:
        go.set()
        thread.join()
