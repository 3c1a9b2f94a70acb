"""A forked process draws pages with workers of its own."""

import os

import pytest

from colpali_rag import read_pages
from colpali_rag.ipc.worker import WorkerProcess
from colpali_rag.reading import render
from tests.support.colours import key_of, pdf
from tests.support.forks import in_fork, stopped_in

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def keys(*wanted):
    return (key_of(page.image()) for page in read_pages(pdf(*wanted), name="a.pdf", image_size=64))


@pytest.mark.slow
def test_a_fork_while_a_thread_takes_a_worker(monkeypatch):
    monkeypatch.setattr(render, "_spare", [])
    with stopped_in(monkeypatch, render, "WorkerProcess", lambda: list(keys(1))):
        assert in_fork(lambda: list(keys(2))) == [2]
    render._spare.pop().kill()


def test_a_fork_between_two_pages():
    pages = keys(1, 2, 3)
    assert next(pages) == 1
    assert in_fork(lambda: next(pages)) == 2
    assert list(pages) == [2, 3]


def test_a_fork_keeps_no_pipe_to_its_parents_workers():
    worker = WorkerProcess("builtins:str", "a")
    worker.call("upper")
    pipes = {pipe.fileno(): os.fstat(pipe.fileno()) for pipe in (worker._process.stdin, worker._process.stdout)}

    def kept():
        return [at for at, pipe in pipes.items() if os.path.exists(at) and os.path.samestat(os.fstat(at), pipe)]

    assert len(kept()) == 2 and in_fork(kept) == []
    assert worker.call("upper") == "A"
    worker.kill()
