"""Four processes use one folder while they and its engine are killed. `SHARING_SEED` varies the moments."""

import os
import queue
import random
import subprocess
import sys
import threading
import time
from collections import Counter

import psutil
import pytest

from colpali_rag import PageIndex
from tests.ingest.sharer import keys_of
from tests.support import ROOT
from tests.support.colours import ColourEncoder, contents
from tests.support.engines import kill_engine

SEED = int(os.environ.get("SHARING_SEED", 0))


class Crowd:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.lines = []
        self._readers = []
        self._news = queue.Queue()

    def start(self):
        command = [sys.executable, "-m", "tests.ingest.sharer", self.folder, str(400 * len(self.processes))]
        environment = {**os.environ, "CROWD": str(self.folder)}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdin=-1, stdout=-1, text=True)
        self.processes.append(process)
        self._readers.append(threading.Thread(target=self._read, args=(process,), daemon=True))
        self._readers[-1].start()
        return process

    def await_adds(self, count):
        """Returns the process that made the last."""
        while not self._news.empty():
            self._news.get()
        return [self._news.get(timeout=120) for _ in range(count)][-1]

    def finish(self):
        for process in self.processes:
            process.stdin.close()
        codes = [process.wait(120) for process in self.processes]
        for reader in self._readers:
            reader.join()
        return codes

    def said(self, word):
        return [int(item) for line in self.lines if line[0] == word for item in line[1:]]

    def survivors(self):
        """Whatever they started, however indirectly."""
        everyone = psutil.process_iter(["environ"])
        return [each for each in everyone if (each.info["environ"] or {}).get("CROWD") == str(self.folder)]

    def _read(self, process):
        with process.stdout:
            for line in process.stdout:
                self.lines.append(line.split())
                if line.startswith("added"):
                    self._news.put(process)


@pytest.fixture
def crowd(tmp_path):
    crowd = Crowd(tmp_path / "index")
    yield crowd
    for process in crowd.processes:
        process.kill()


@pytest.mark.slow
@pytest.mark.long
def test_nothing_is_lost_and_nothing_is_left(crowd):
    choices = random.Random(SEED)
    for _ in range(4):
        crowd.start()
    killed = set()
    for victim in choices.sample(["engine", "client", "both"] * 2, 6):
        process = crowd.await_adds(choices.randint(3, 6))
        time.sleep(choices.uniform(0, 0.1))
        if victim != "client":
            kill_engine(crowd.folder)
        if victim != "engine" and process not in killed:
            process.kill()
            killed.add(process)
            crowd.start()
    crowd.await_adds(4)
    assert crowd.finish() == [-9 if process in killed else 0 for process in crowd.processes]
    psutil.wait_procs(crowd.survivors(), 2)  # A render worker dies just after its parent.
    assert not crowd.survivors() and (crowd.folder / "pages" / "seal.json.gz").exists()

    encoder = ColourEncoder()
    with PageIndex(crowd.folder, model=encoder) as index:
        index.wait()
        found = contents(index)
        for number in set(crowd.said("added")) - set(crowd.said("deleting")):
            assert found[f"{number}.pdf"] == keys_of(number)
        assert not {f"{number}.pdf" for number in crowd.said("deleted")} & found.keys()
        assert found["contested.pdf"] == keys_of(found["contested.pdf"][0] // 2)
        assert not index.repair().failed and not index.verify().failed
        assert index.count() == index._store.pages.count() == 2 * len(found)
    # Only a page that a process had in hand when it was killed is embedded again.
    times = Counter(crowd.said("embedded") + encoder.embedded)
    batches = [line for line in crowd.lines if line[0] == "embedded"]
    assert times.total() - len(times) <= 2 * len(killed) * max(len(line) - 1 for line in batches)


@pytest.mark.slow
@pytest.mark.long
def test_without_kills_each_page_is_embedded_once(crowd):
    for _ in range(4):
        crowd.start()
    crowd.await_adds(16)
    assert crowd.finish() == [0] * 4
    assert set(Counter(crowd.said("embedded")).values()) == {1}
