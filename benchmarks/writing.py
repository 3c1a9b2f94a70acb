"""The write path with a free encoder, and then search, against another release in the same run."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.corpus import MODEL, Corpus

HERE = Path(__file__).parent


def run(checkout: Path, job: Path, compression: str) -> dict[str, float]:
    command = [sys.executable, "-P", str(HERE / "release_peer.py"), str(job), compression]
    environment = {**os.environ, "PYTHONPATH": str(checkout.resolve() / "shared")}
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("baseline", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--compression", default="none")
    args = parser.parse_args()
    if not (args.baseline / "shared" / "colpali_rag").is_dir():
        parser.error(f"{args.baseline} is not a checkout of this project.")
    corpus = Corpus.load(args.corpus)
    pages = len(corpus.pages)
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((MODEL, [tuple(each) for each in corpus.documents(pages)], corpus.queries)))
        theirs = run(args.baseline, job, args.compression)
        ours = run(HERE.parent, job, args.compression)
    for stage, title in (("first", f"The first {pages:,} pages, with training"), ("further", "Further pages")):
        rates = f"{ours[stage]:.1f} pages a second against {theirs[stage]:.1f}"
        print(f"{title}: {rates}, {ours[stage] / theirs[stage]:.2f} times as fast")
    times = f"{1000 * ours['search']:.1f} ms against {1000 * theirs['search']:.1f}"
    print(f"A search: {times}, {theirs['search'] / ours['search']:.2f} times as fast")


if __name__ == "__main__":
    main()
