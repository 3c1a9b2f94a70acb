"""Workers that are forked from a process that has used the index, as gunicorn's are."""

import os
import signal
import threading
import traceback

import pytest

from colpali_rag import PageIndex
from colpali_rag.ingest import page_renderer
from colpali_rag.reading.render import IDLE_WORKERS, Renderer
from tests.support.colours import ColourEncoder, key_of, pdf, vectors

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


def fork(work, seconds=90):
    child = os.fork()
    if child:
        return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def succeeded(children):
    return [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


@pytest.mark.parametrize("where", ["in_folder", "on_server"])
def test_writers_that_are_forked_after_a_write_go_past_the_first_training(request, where):
    with PageIndex(**request.getfixturevalue(where), model=ColourEncoder()) as index:
        index.add_vectors("parent", [vectors(0)])

        def add(first):
            for start in range(first, first + 96, 32):
                index.add_vectors(str(start), map(vectors, range(start, start + 32)))

        assert succeeded([fork(lambda first=first: add(first)) for first in (100, 200, 300, 400)])
        assert index.count() == 385 and not index.info()["unfinished"]
        assert all(index.search(str(key), 1)[0].score > 0.99 for key in range(100, 496, 50))


def test_a_child_does_not_share_the_file_of_recent_vectors(index):
    index.add_vectors("parent", [vectors(0)])
    file = index._codebooks._cache._file
    end = file.tell()
    assert succeeded([fork(lambda: index.add_vectors("child", [vectors(1)]))]) and file.tell() == end


def test_a_child_that_is_forked_while_threads_draw_can_draw(index, mocker):
    index.add(pdf(1), name="a.pdf")
    page = index.get("a.pdf#page=1")
    parent = os.getpid()
    drawing, forked = threading.Barrier(IDLE_WORKERS + 1), threading.Event()
    draw = Renderer.draw

    def held(*arguments):
        if os.getpid() == parent:
            drawing.wait(60)
            forked.wait(60)
        return draw(*arguments)

    mocker.patch.object(Renderer, "draw", held)
    threads = [threading.Thread(target=page.image, args=(100,)) for _ in range(IDLE_WORKERS)]
    for thread in threads:
        thread.start()
    drawing.wait(60)
    with page_renderer._cache._lock:
        child = fork(lambda: 1 / (key_of(page.image()) == 1), seconds=20)
    forked.set()
    for thread in threads:
        thread.join()
    assert succeeded([child])


def test_a_child_does_not_hold_its_parents_locks(index):
    writers = index._store.documents.writers
    with writers.holding("a"):
        assert succeeded([fork(lambda: 1 / (not writers.acquire("a", wait=False)))])
