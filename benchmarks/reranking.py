"""What a reranker adds on the corpus's questions, as `colpali-rag eval --reranker` reports it."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.corpus import Corpus
from colpali_rag.cli import main as command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--candidates", default="20")
    args = parser.parse_args()

    corpus = Corpus.load(args.corpus)
    with tempfile.TemporaryDirectory() as work:
        corpus.build(Path(work, "index"), "none")
        corpus.write_questions(Path(work, "questions.csv"))
        sys.argv[1:] = ["eval", f"{work}/questions.csv", "--index", f"{work}/index"]
        sys.argv += ["--reranker", args.reranker, "--candidates", args.candidates]
        command()


if __name__ == "__main__":
    main()
