"""One of several processes that add, search and delete in a folder, and say what they do, until their input ends."""

import random
import select
import sys

from colpali_rag import PageIndex
from tests.ingest.victim import Loud, say
from tests.support.colours import pdf


def keys_of(number):
    return [2 * number + 1, 2 * number + 2]


def work(index, first):
    choices = random.Random(first)
    for number in range(first, first + 400):
        name = f"{number}.pdf"
        wait = choices.random() < 0.5
        index.add(pdf(*keys_of(number)), name=name, wait=wait).raise_for_failures()
        say("added", number)
        assert index.search(f"w{keys_of(number)[0]}", 1, mode="text")[0].page.source == name
        assert index.search(str(keys_of(number)[0]), 1)
        if choices.random() < 0.3:
            say("deleting", number)
            index.delete(name)
            say("deleted", number)
        index.add(pdf(*keys_of(number + 8000)), name="contested.pdf", wait=wait).raise_for_failures()
        if select.select([sys.stdin], [], [], 0)[0]:
            return


if __name__ == "__main__":
    with PageIndex(sys.argv[1], model=Loud(), image_size=64) as index:
        work(index, int(sys.argv[2]))
