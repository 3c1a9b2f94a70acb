"""Search and citations on scans: some of the corpus's answering pages are degraded, and the rest keep their text."""

import argparse
import io
import random
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.citations import FIGURE, Unused
from benchmarks.corpus import MODEL, Corpus
from benchmarks.search import ndcg
from colpali_rag import Box, Page, PageIndex, check_citations
from colpali_rag.evaluation import dense, scoring
from colpali_rag.evaluation.questions import Label

_EDGE = 1650  # 150 dots an inch on a letter-size page.
_MOST_SKEW = 2
_FIGURES_A_PAGE = 8


def scanned(image: Image.Image, angle: float, seed: int = 0) -> bytes:
    """Skewed by `angle` degrees, blurred, on grey and noisy paper, and saved as a poor JPEG."""
    skewed = image.convert("L").rotate(angle, Image.Resampling.BICUBIC, fillcolor=255)
    pixels = 20 + 0.85 * np.asarray(skewed.filter(ImageFilter.GaussianBlur(0.5)))
    pixels += np.random.default_rng(seed).normal(0, 10, pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=50)
    return file.getvalue()


def is_on_its_ink(box: Box, printed: list[Box], angle: float, size: tuple[int, int]) -> bool:
    """Whether the box holds the middle of a place where the PDF prints the figure, once that is skewed too."""
    cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    for each in printed:
        across = ((each.left + each.right) / 2 - 0.5) * size[0]
        down = ((each.top + each.bottom) / 2 - 0.5) * size[1]
        x = 0.5 + (across * cosine + down * sine) / size[0]
        y = 0.5 + (down * cosine - across * sine) / size[1]
        if box.left <= x <= box.right and box.top <= y <= box.bottom:
            return True
    return False


def report_citations(pairs: list[tuple[Page, Page, float]], choices: random.Random) -> None:
    cited = found = on_ink = missing = 0
    for original, scan, angle in pairs:
        figures = sorted(set(FIGURE.findall(original.text)))
        for figure in choices.sample(figures, min(len(figures), _FIGURES_A_PAGE)):
            (citation,) = check_citations(f"It is {figure} [1].", [scan])
            printed, size = original.find(figure), scan.image().size
            cited += 1
            found += citation.status == "found"
            missing += citation.status == "missing"
            on_ink += any(is_on_its_ink(box, printed, angle, size) for box in citation.boxes)
    print(f"Of {cited} true figures, {found} are found, {on_ink} with a box on their ink, and {missing} are missing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--scans", type=int, default=30)
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    choices = random.Random(0)
    angles = {
        page_id: choices.uniform(-_MOST_SKEW, _MOST_SKEW)
        for page_id in choices.sample(sorted(set(corpus.answers)), args.scans)
    }
    asked = {text: answer for text, answer in zip(corpus.questions, corpus.answers, strict=True) if answer in angles}
    names = {page_id: f"scan-{at}.jpg" for at, page_id in enumerate(angles)}

    with tempfile.TemporaryDirectory() as work:
        pdfs = args.corpus / "pdf"
        with PageIndex(work, collection="files", model=Unused()) as files:
            files.add(sorted({pdfs / page_id.partition("#")[0] for page_id in angles}), root=pdfs, wait=False)

        with (
            PageIndex(work, collection="files") as files,
            PageIndex(work, model=MODEL, resolution=1536, ocr=True) as index,
        ):
            for page_id, vectors, text in zip(corpus.ids, corpus.pages, corpus.texts, strict=True):
                index.add_vectors(page_id, [vectors], texts=[text])
            found = [[hit.page.source for hit in index.search(text, 5, mode="text")] for text in asked]
            print(f"{len(asked)} questions. Text search with the real text: {ndcg(found, list(asked.values())):.3f}")

            for seed, (page_id, angle) in enumerate(angles.items()):
                index.delete(page_id, exact=True)
                index.add(scanned(files.get(page_id).image(_EDGE), angle, seed), name=names[page_id], wait=False)
            index.wait()

            pairs = [(files.get(page_id), index.pages(names[page_id])[0], angle) for page_id, angle in angles.items()]
            report_citations(pairs, choices)
            labels = [Label(text, names[answer], 1) for text, answer in asked.items()]
            result = scoring.evaluate(index, labels, text_model=dense.load_text_model(args.text_model))
            for name, row in result.results.items():
                print(f"{name}: nDCG@5 {row['ndcg']:.3f}")


if __name__ == "__main__":
    main()
