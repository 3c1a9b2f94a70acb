"""Choose the pages that a question is answered from."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable

from PIL import Image

from colpali_rag.answer.requests import Message
from colpali_rag.errors import InputError
from colpali_rag.index import PageIndex
from colpali_rag.text.matching import has_phrase
from colpali_rag.types import Hit, Hits, Page, Query, SearchOptions
from colpali_rag.util.strings import MAX_QUERY_CHARS, is_about_length

# A question of this many words or fewer seldom stands without the one before it.
_SHORT_QUESTION = 5
_LEANS_BACK = re.compile(r"\A(?:and|but|what about|how about)\b|\b(?:its?|that|this|they|them|their|th[eo]se)\b", re.I)
_EARLIER_QUESTIONS = 6
_EARLIER_CHARS = 300
_SHORTEST_CUT = 60


class Retrieval:
    """The searches for one question, with the warnings that they give."""

    def __init__(self, index: PageIndex, options: SearchOptions) -> None:
        self._index = index
        self._options = options
        self.warnings: list[str] = []

    def best(self, question: str | Image.Image, earlier: list[Message]) -> Hits:
        """A follow-up may lean on the questions before it, or change the subject. Those readings take turns."""
        queries = _readings(question, earlier) if isinstance(question, str) else [question]
        found = [search_to_fit(self._index, query, self._options, self._warn) for query in queries]
        if len(found) == 1:
            return found[0]

        k = self._options.k
        in_turn = list({hit.page: hit for turn in itertools.zip_longest(*found) for hit in turn if hit}.values())
        best = self._within_cap(in_turn)[:k]
        near = [hit for hit in in_turn if hit not in best and any(self._is_near(hit.page, kept.page) for kept in best)]
        hits = Hits(best + near)
        hits.pending = found[0].pending
        hits.timings = {step: sum(each.timings.get(step, 0) for each in found) for step in found[0].timings}
        return hits

    def _within_cap(self, hits: list[Hit]) -> list[Hit]:
        taken: Counter[str] = Counter()
        kept = []
        for hit in hits:
            taken[hit.page.source] += 1
            if taken[hit.page.source] <= (self._options.max_per_document or len(hits)):
                kept.append(hit)
        return kept

    def every_page(self, most: int) -> Hits:
        """All that pass the filter, in reading order."""
        options = self._options
        if options.min_score is not None or options.reranker is not None or options.max_per_document:
            raise InputError('With k="all" there is no search, so leave out min_score, reranker and max_per_document.')

        too_many = InputError(
            f'k="all" would show more than {most} pages, which is what max_images allows. Narrow `where` to a shorter '
            "document, or raise max_images. To read many documents, use `extract`."
        )
        if not options.contains and self._index.count(options.where) > most:
            raise too_many
        hits = Hits()
        for document in self._index.documents(options.where):
            pages = self._index.pages(document.source, exact=True, where=options.where)
            hits += [
                Hit(page, 0.0) for page in pages if not options.contains or has_phrase(page.text, options.contains)
            ]
            if len(hits) > most:
                raise too_many
        return hits

    def in_reading_order(self, hits: Hits) -> Hits:
        """Each run of pages stays together, so that a table reads on. The run with the best hit comes first."""
        if not self._options.neighbours:
            return hits
        runs: list[list[Hit]] = []
        for hit in sorted(hits, key=lambda hit: (hit.page.source, hit.page.number)):
            if runs and self._is_near(hit.page, runs[-1][-1].page):
                runs[-1].append(hit)
            else:
                runs.append([hit])
        ordered = Hits(itertools.chain.from_iterable(sorted(runs, key=lambda run: min(map(hits.index, run)))))
        ordered.pending = hits.pending
        ordered.timings = hits.timings
        return ordered

    def _warn(self, warning: str) -> None:
        self.warnings = [warning]

    def _is_near(self, one: Page, other: Page) -> bool:
        return one.source == other.source and abs(one.number - other.number) <= self._options.neighbours


def search_to_fit(index: PageIndex, query: Query, options: SearchOptions, warn: Callable[[str], None]) -> Hits:
    """Search for a question, which is cut if it is too long for the page model. The language model gets it whole."""
    while True:
        try:
            return index.search(query, **options.keywords())
        except InputError as error:
            if not (isinstance(query, str) and is_about_length(error) and len(query) > _SHORTEST_CUT):
                raise
        # What is asked stands at one end or the other of what was pasted.
        end = min(len(query), MAX_QUERY_CHARS) // 3
        query = f"{query[:end]} {query[-end:]}"
        warn("The question is too long to search for, so the search used only its start and its end.")


def _readings(question: str, earlier: list[Message]) -> list[str]:
    """What to search for, the likeliest first."""
    before = [message["content"] for message in earlier if message["role"] == "user"][-_EARLIER_QUESTIONS:]
    if not before:
        return [question]
    subject = max((at for at, each in enumerate(before) if not _leans_back(each)), default=0)
    with_subject = _joined(before[subject:], question)
    readings = [with_subject, question] if len(question.split()) <= _SHORT_QUESTION else [question, with_subject]
    # Words alone cannot always tell a follow-up, least of all in another language.
    return list(dict.fromkeys([*readings, _joined(before, question)]))


def _leans_back(question: str) -> bool:
    return len(question.split()) <= _SHORT_QUESTION or bool(_LEANS_BACK.search(question))


def _joined(before: Iterable[str], question: str) -> str:
    return " ".join([*(each[:_EARLIER_CHARS] for each in before), question])
