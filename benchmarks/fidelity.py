"""Whether the fast path ranks real pages as well as the stock one, which made the corpus's vectors."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pypdfium2

from benchmarks.corpus import MODEL, Corpus
from colpali_rag import PageIndex, load_encoder
from colpali_rag.util.names import split_page_id


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--questions", type=int, default=16, help="each one's page is indexed afresh from its PDF")
    parser.add_argument("--dtype")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    ranks: dict[str, list[int]] = {"stock": [], "fast": []}
    encoder = load_encoder(MODEL, resolution=1536, dtype=args.dtype)
    with tempfile.TemporaryDirectory() as work, PageIndex(f"{work}/index", model=encoder) as index:
        for at in np.linspace(0, len(corpus.queries) - 1, args.questions, dtype=int):
            name, number = split_page_id(corpus.answers[at])
            with pypdfium2.PdfDocument(args.corpus / "pdf" / name) as whole, pypdfium2.PdfDocument.new() as single:
                single.import_pages(whole, [number - 1])
                single.save(f"{work}/{at}.pdf")
            index.add(f"{work}/{at}.pdf", root=work).raise_for_failures()
            scores = [(corpus.queries[at] @ page.T).max(axis=1).mean() for page in corpus.pages]
            stock = scores.pop(corpus.ids.index(corpus.answers[at]))
            fast = index.rerank(corpus.questions[at], [f"{at}.pdf#page=1"])[0].score
            for path, score in (("stock", stock), ("fast", fast)):
                ranks[path].append(1 + int(sum(other > score for other in scores)))
    for path, found in ranks.items():
        ndcg = np.mean([1 / np.log2(rank + 1) if rank <= 5 else 0 for rank in found])
        print(f"{path}: nDCG@5 {ndcg:.3f}; ranks among {len(corpus.pages)} pages {found}")


if __name__ == "__main__":
    main()
