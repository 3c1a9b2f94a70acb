"""fast-plaid's side of the search benchmark. It pins its own torch, so it runs in its own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from fast_plaid.search import FastPlaid


def tensors(path: Path) -> list[torch.Tensor]:
    archive = np.load(path)
    return list(torch.from_numpy(archive["vectors"]).float().split(archive["lengths"].tolist()))


def main(folder: Path) -> None:
    plaid = FastPlaid(index=str(folder / "index"), device="cpu")
    if not (folder / "built").exists():
        plaid.create(documents_embeddings=tensors(folder / "pages.npz"), kmeans_niters=2, n_samples_kmeans=400)
        (folder / "built").touch()
    runs = {}
    for rescored in (64, 256, 1024):
        seconds = []
        found = []
        for query in tensors(folder / "queries.npz"):
            start = time.perf_counter()
            hits = plaid.search(query[None], top_k=5, n_full_scores=rescored, show_progress=False)[0]
            seconds.append(time.perf_counter() - start)
            found.append([page for page, _ in hits])
        runs[rescored] = {"seconds": seconds, "found": found}
    (folder / "result.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
