"""One page through NeoMME-260M with random weights: our CPU time beside the stock code's. No download."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.random_models import build
from colpali_rag import load_encoder, read_pages


def timed(encode: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    vectors = encode()
    return time.process_time() - start, vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdf", type=Path)
    parser.add_argument("--resolution", type=int, default=2048)
    args = parser.parse_args()
    os.environ["COLPALI_RAG_SKIP_CHECK"] = "1"  # Random weights would fail it.
    page = next(read_pages(args.pdf, image_size=args.resolution)).image()
    model, processor = build("neomme", full=True)
    processor.image_processor.max_side = args.resolution
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        encoder = load_encoder(folder, device="cpu")

    @torch.inference_mode()
    def stock(image: Any) -> Any:
        return model(**processor.process_images([image]))[0].numpy()

    # Long enough for every shortcut, so that each is compared with the stock code before the clock starts.
    small = page.resize((736, 736))
    stock(small)
    encoder.encode_pages([small])
    usual, expected = timed(lambda: stock(page))
    ours, vectors = timed(lambda: encoder.encode_pages([page])[0])
    print(f"{page.width}x{page.height}, {len(vectors)} vectors, {torch.get_num_threads()} threads")
    print(f"{ours:.1f} CPU-seconds, stock {usual:.1f}: {usual / ours:.2f}x")
    print(f"least cosine {(vectors * expected).sum(axis=1).min():.6f}")


if __name__ == "__main__":
    main()
