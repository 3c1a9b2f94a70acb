"""Page images given by the caller, joined with the pages of their document that are stored already."""

import itertools
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from colpali_rag.errors import InputError, ReadError, StoreError
from colpali_rag.ingest.inputs.base import DocumentInput, digest
from colpali_rag.ingest.inputs.image_diff import Comparison, compare, pixel_digest
from colpali_rag.reading.nodes import Node, to_page
from colpali_rag.reading.render import Recipe, Rendered, Renderer, finish
from colpali_rag.store.models import DocumentRecord, RetrievedPage, StoredPage
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Page, Transcript, layout_of
from colpali_rag.util.images import as_seen, check_image, from_bytes, opening
from colpali_rag.util.metadata import Metadata, check_metadata
from colpali_rag.util.strings import check_source, shown, storable_text

# A page id holds no more.
_LAST_PAGE = 999_999_999
_MEND = "so nothing was changed. Give all of the document's pages, or run `colpali-rag repair`."


class _Spooled(NamedTuple):
    """A given page, whose image waits on disk."""

    path: Path
    text: str
    label: str
    # This is a digest of them.
    pixels: str
    metadata: Metadata
    # With this, `text` is empty, so that what OCR has read never passes for a file's text.
    ocr: Transcript | None

    def image(self) -> Image.Image:
        return from_bytes(self.path.read_bytes())


@dataclass
class PagesInput(DocumentInput):
    """The page images given for one document. They wait on disk, since its version is known only after the last."""

    pages: dict[int, _Spooled] = field(default_factory=dict)

    def prepare(self, store: Store) -> None:
        self._store = store
        self._old = store.documents.get(self.source) or DocumentRecord(self.source)
        self._kept: dict[int, RetrievedPage] = {}
        self._warnings: list[str] = []
        numbers, stored = self._stored_pages()

        # The content of a document that `add` read is its file's digest.
        was_file = self._old.root is not None or self._old.content == self.file_digest
        old_file = self._old.file or (self._old.content if was_file else None)
        both_known = bool(old_file and self.file_digest)
        same_file = both_known and old_file == self.file_digest
        comparisons = self._compare(stored, same_file)
        self._reused = {number: stored[number] for number in comparisons if comparisons[number] is Comparison.SAME}
        reworded = {number for number in comparisons if self._is_reworded(stored[number])}
        changed = reworded | (comparisons.keys() - self._reused.keys())
        others = numbers - self.pages.keys()
        from_the_start = max(self.pages) == len(self.pages)
        if both_known and not same_file:
            self._drop(others, "the pages given come from another file than the stored ones")
        elif not same_file and from_the_start and (reworded or Comparison.DIFFERENT in comparisons.values()):
            self._drop(others, "the pages given start at 1 and differ from the stored ones, as a new edition does")
        else:
            self._keep(others, numbers, stored)
            if others or not changed:
                self.file_digest = old_file if others else self.file_digest or old_file
                self.root = self._old.root
            if others and changed and not same_file:
                self._warnings.append(
                    f"{_named(changed)} changed, and the stored {_named(others).lower()} stayed. If this is a new "
                    "edition, give all of its pages in one call."
                )

        self._same_content = not changed and numbers == {*self.pages, *self._kept} and len(numbers) == self._old.pages
        self._share_metadata(stored)
        self._unchanged = self._same_content and all(
            digest(self._metadata_of(number)) == digest(stored[number].page.metadata) for number in numbers
        )
        if self._unchanged:
            self.stamp = self._old.stamp

    def open(self, cleanup: ExitStack) -> str:
        return str(self._old.content) if self._same_content else self._content()

    def version(self, content: str, metadata: Metadata) -> str:
        # The same pages may have come by another way, which gave them another version.
        return str(self._old.shown_version) if self._unchanged else super().version(content, metadata)

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return sorted({*self.pages, *self._kept}), self._warnings

    def pixels_of(self, number: int) -> str | None:
        return self._kept[number].pixels if number in self._kept else self.pages[number].pixels

    def transcript_of(self, number: int) -> Transcript | None:
        return self.pages[number].ocr if number in self.pages else None

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | StoredPage:
        found = self._kept.get(number) or self._reused.get(number)
        copy = self._store.pages.load(found.key) if found else None
        if number in self._kept:
            if copy is None:
                raise ReadError(f"{_named([number])} of the stored document cannot be read, {_MEND}")
            return copy
        page = self.pages[number]
        if copy:
            return replace(copy, text=storable_text(page.text), label=storable_text(page.label))
        return finish(page.image(), page.text, page.label, [], recipe)

    def _stored_pages(self) -> tuple[set[int], dict[int, RetrievedPage]]:
        """The numbers of the stored pages, and the pages themselves unless they are damaged."""
        if not self._old.version:
            return set(), {}
        selection = ALL_PAGES.of_versions([self._old.version])
        numbers = {page.number for page in self._store.pages.keys(selection)}
        try:
            return numbers, {found.page.number: found for found in self._store.pages.all(selection)}
        except StoreError:
            # Giving every page again must still mend the document.
            return numbers, {}

    def _compare(self, stored: dict[int, RetrievedPage], same_file: bool) -> dict[int, Comparison]:
        both = self.pages.keys() & stored.keys()
        if self._content() == self._old.content:
            return dict.fromkeys(both, Comparison.SAME)
        return {
            number: compare(stored[number], self.pages[number].pixels, self.pages[number].image, same_file)
            for number in both
        }

    def _is_reworded(self, stored: RetrievedPage) -> bool:
        page = self.pages[stored.page.number]
        label = page.label or str(stored.page.number)
        same_text = page.ocr is not None or storable_text(page.text) == stored.own_text
        return not same_text or storable_text(label) != stored.page.label

    def _drop(self, numbers: set[int], why: str) -> None:
        if numbers:
            verb = "were" if len(numbers) > 1 else "was"
            self._warnings.append(f"{_named(numbers)} {verb} removed: {why}. Add any that still belong to it.")

    def _keep(self, others: set[int], numbers: set[int], stored: dict[int, RetrievedPage]) -> None:
        unreadable = others - stored.keys()
        if unreadable:
            raise ReadError(f"{_named(unreadable)} of the stored document cannot be read, {_MEND}")
        # A new version with a page short would look whole, and hide the loss from `verify`.
        count = self._old.pages
        made_good = len(self.pages) >= count or numbers.union(self.pages) >= set(range(1, count + 1))
        if self._old.version and len(numbers) < count and not made_good:
            raise ReadError(f"The stored document has lost {count - len(numbers)} of its {count} pages, {_MEND}")
        self._kept = {number: stored[number] for number in others}

    def _content(self) -> str:
        rows = {number: [page.text, page.label, page.pixels] for number, page in self.pages.items()}
        for number, found in self._kept.items():
            rows[number] = [found.own_text, found.page.label, found.pixels or str(self._old.content)]
        return digest([[number, *rows[number]] for number in sorted(rows)])

    def _share_metadata(self, stored: dict[int, RetrievedPage]) -> None:
        """What all the pages have in common becomes the document's. Giving none keeps what is stored."""
        each_page = {number: page.metadata for number, page in self.pages.items()}
        if not any(each_page.values()):
            for number in each_page:
                stays = self._kept and number in stored
                each_page[number] = stored[number].page.metadata if stays else self._old.metadata

        each_page |= {number: found.page.metadata for number, found in self._kept.items()}
        first, *others = each_page.values()
        self.metadata = {
            key: value
            for key, value in first.items()
            # Digests are compared, since 1 == True.
            if all(key in other and digest(other[key]) == digest(value) for other in others)
        }
        for number, metadata in each_page.items():
            own = {key: value for key, value in metadata.items() if key not in self.metadata}
            if own:
                self.page_metadata[number] = own

    def _metadata_of(self, number: int) -> Metadata:
        return {**(self.metadata or {}), **self.page_metadata.get(number, {})}


def spool_pages(pages: Iterable[Page | Node], cleanup: ExitStack) -> list[PagesInput]:
    """Check everything first, so that a bad page writes nothing."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-")))
    documents: dict[str, PagesInput] = {}
    for at, page in enumerate(map(to_page, pages)):
        source = check_source(page.source)
        if not 1 <= page.number <= _LAST_PAGE:
            raise InputError(f"A page number is from 1 to {_LAST_PAGE:,}, not {shown(page.number)}.")
        document = documents.setdefault(source, PagesInput(source))
        document.file_digest = document.file_digest or page.file_digest
        if page.file_digest not in (None, document.file_digest):
            raise InputError(f"The pages of {source} come from two different files. Give one, or name them apart.")
        if page.number in document.pages:
            raise InputError(f"{page.id} was given twice. Pass whole pages, before any text splitter.")
        if not page.has_image:
            raise InputError(f"{page.id} has no image to encode. Use add_vectors for pages without one.")
        what = f"The image of {page.id}"
        with opening(what):
            image = as_seen(check_image(page.image(), what))
        path = folder / str(at)
        image.save(path, "PNG", compress_level=1)
        metadata = check_metadata(page.metadata)
        ocr = _transcript_of(page)
        text = "" if ocr else page.text
        document.pages[page.number] = _Spooled(path, text, page.label, pixel_digest(image), metadata, ocr)
    return list(documents.values())


def _transcript_of(page: Page) -> Transcript | None:
    """A framework's node has the words without their boxes."""
    if page.text_source != "ocr":
        return None
    layout = layout_of(page)
    return Transcript(layout.text or storable_text(page.text), tuple(word.box for word in layout.words()))


def _named(numbers: Iterable[int]) -> str:
    """Such as "Page 2" or "Pages 1, 3-5"."""
    ordered = sorted(numbers)
    runs = []
    for _, group in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        runs.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return f"{'Pages' if len(ordered) > 1 else 'Page'} {', '.join(runs)}"
