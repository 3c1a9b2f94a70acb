"""How often `check_citations` gives the right status to sentences made from real pages, and marks their ink."""

import argparse
import random
import re
import tempfile
from pathlib import Path

import numpy as np

from colpali_rag import Box, Page, PageIndex, check_citations

# A figure that stands alone. The truth is worked out on these digits, without the package's own matching.
FIGURE = re.compile(r"(?<!\S)[$(]?((?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d+)(?:\.\d+)?)[%),;.]?(?!\S)")
_RUNS = [r"\d[\d.,]*", r"\d{1,3}(?: \d{3})+"]
_FORMS = ["The page gives {} [1].", "It comes to **{}**. [1]", "- Total: {} [1]", "According to [1], it is {}."]


def has_digits(page: Page, figure: str) -> bool:
    """Whether one of the page's numbers has the same digits."""
    digits = re.sub(r"\D", "", figure).strip("0")
    runs = [run for pattern in _RUNS for run in re.findall(pattern, page.text)]
    return any(digits == re.sub(r"\D", "", run).strip("0") for run in runs)


def sentence(page: Page, choices: random.Random) -> tuple[str, str]:
    """With a figure, as printed or regrouped, or with a quotation. Returns the sentence and that figure or words."""
    lines = [line.split() for line in page.text.splitlines() if re.fullmatch(r"[A-Za-z ,]{40,}", line)]
    if lines and choices.random() < 0.25:
        words = " ".join(choices.choice(lines)[:6])
        return f'It says "{words}" [1].', words
    figure = choices.choice(FIGURE.findall(page.text))
    if "," in figure:
        figure = choices.choice([figure, figure.replace(",", ""), figure.translate(str.maketrans(",.", ".,"))])
    return choices.choice(_FORMS).format(figure), figure


def spoil(text: str, item: str, page: Page, pages: list[Page], choices: random.Random) -> tuple[str, Page]:
    """Cite another page, change a digit, or drop the first. Chance may make that true, so it is tried until not."""
    while True:
        other = choices.choice(pages)
        if not item[0].isdigit():
            if item.lower() not in " ".join(other.text.lower().split()):
                return text, other
        elif choices.random() < 0.5:
            if not has_digits(other, item):
                return text, other
        else:
            at = choices.choice([at for at, letter in enumerate(item) if letter.isdigit()])
            changed = choices.choice([item[:at] + choices.choice("123456789") + item[at + 1 :], item[1:].lstrip(",.")])
            if not has_digits(page, changed):
                return text.replace(item, changed, 1) if "[1]," not in text else f"It is {changed} [1].", page


def fits_ink(ink: np.ndarray, box: Box) -> bool:
    """The ink inside the box reaches to within two pixels of each of its sides."""
    left, top, right, bottom = np.round(np.multiply(box, ink.shape[::-1] * 2)).astype(int)
    inside = np.abs(ink[top:bottom, left:right].astype(int) - int(np.median(ink[max(top - 3, 0), left:right]))) > 40
    return inside.size > 0 and all(edge.any() for edge in (inside[:3], inside[-3:], inside[:, :3], inside[:, -3:]))


class Unused:
    """No page is embedded."""

    def encode_pages(self, images):
        raise NotImplementedError

    encode_queries = encode_pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path)
    parser.add_argument("--sentences", type=int, default=200, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    choices = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as folder:
        with PageIndex(folder, model=Unused()) as index:
            index.add(args.pdfs, wait=False)
        with PageIndex(folder) as index:
            documents = [index.pages(document.source) for document in index.documents()]
            documents = [kept for pages in documents if (kept := [page for page in pages if FIGURE.search(page.text)])]
            pages = [page for pages in documents for page in pages]
            right = wrong = boxed = fitting = boxes = 0
            for _ in range(args.sentences):
                page = choices.choice(choices.choice(documents))
                text, item = sentence(page, choices)
                (true,) = check_citations(text, [page])
                spoilt, cited = spoil(text, item, page, pages, choices)
                (false,) = check_citations(spoilt, [cited])
                right += true.status == "found"
                wrong += false.status == "missing"
                ink = np.asarray(page.image(2000).convert("L"))
                boxed += bool(true.boxes)
                boxes += len(true.boxes)
                fitting += sum(fits_ink(ink, box) for box in true.boxes)
                if (true.status, false.status, bool(true.boxes)) != ("found", "missing", True):
                    print(f"{page.id}: {text!r} is {true.status}; {cited.id}: {spoilt!r} is {false.status}")
    count = args.sentences
    print(f"True sentences: {right} of {count} found, {boxed} with a box. Spoilt ones: {wrong} of {count} missing")
    print(f"{fitting} of {boxes} boxes fit their ink")


if __name__ == "__main__":
    main()
