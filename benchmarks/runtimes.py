"""ONNX Runtime, int8, bfloat16 and torch.compile on a CPU, each against our forward pass in the same run.

Times are this process's CPU time on one thread, and the runtimes take turns on each input.
"""

import argparse
import copy
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pypdfium2
import torch
from colpali_engine.models import ColIdefics3Processor
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from benchmarks.corpus import MODEL, Corpus
from benchmarks.random_models import build
from colpali_rag.encoders.checkpoint import find_checkpoint
from colpali_rag.encoders.families import FAMILIES, Family
from colpali_rag.encoders.local.speedups import speed_up
from colpali_rag.encoders.local.weights import load_model
from colpali_rag.util.vectors import Vectors, unit

Forward = Callable[[torch.Tensor], torch.Tensor]
_BASELINE = "ours"
_CANDIDATES = 100


class Call(torch.nn.Module):
    """A model as a function of one tensor: a query's tokens, or a tile's patches."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, values: torch.Tensor) -> Any:
        if not values.is_floating_point():
            return ask(self.model, values)
        tower = self.model.model.vision_model
        return tower.post_layernorm(tower.encoder(values.to(self.model.dtype))[0])


def ask(model: Any, ids: torch.Tensor) -> Any:
    return model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)


@dataclass
class Subject:
    name: str
    model: Any
    family: Family
    inputs: list[torch.Tensor]
    pages: list[list[Vectors]] | None = None  # Those to rank for each input.

    def sharing_weights(self) -> Any:
        """The same weights under modules of its own."""
        return copy.deepcopy(self.model, {id(weight): weight for weight in self.model.parameters()})


def ours(subject: Subject) -> Forward:
    model = subject.sharing_weights()
    speed_up(model, subject.family)
    return Call(model)


def bfloat16(subject: Subject) -> Forward:
    model = copy.deepcopy(subject.model)
    for weight in model.parameters():  # Not the rotary frequencies, which loading keeps in float32.
        weight.data = weight.data.bfloat16()
    return Call(model)


def int8(subject: Subject) -> Forward:
    scheme = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    model = subject.sharing_weights()
    torch.ao.quantization.quantize_dynamic(model.model, scheme, inplace=True)  # The head stays exact.
    return Call(model)


def compiled(subject: Subject) -> Forward:
    """Layer by layer, so that one compilation serves them all."""
    model = subject.sharing_weights()
    for module in model.modules():
        if type(module).__name__.endswith(("EncoderLayer", "DecoderLayer")):
            module.compile(dynamic=True)
    return Call(model)


def onnx_float32(subject: Subject, path: Path) -> Forward:
    example = subject.inputs[0]
    axes = {} if example.is_floating_point() else {"values": {1: "tokens"}}
    torch.onnx.export(
        Call(subject.model).eval(), (example,), path, input_names=["values"], dynamic_axes=axes, dynamo=False
    )
    return _session(str(path))


def onnx_int8(path: Path) -> Forward:
    """Weights and activations have a scale for every 32 numbers, so a query does not depend on its batch."""
    quantizer = MatMulNBitsQuantizer(onnx.load(path), bits=8, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return _session(quantizer.model.model.SerializeToString())


def _session(graph: str | bytes) -> Forward:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda values: torch.from_numpy(session.run(None, {"values": values.numpy()})[0])


def subjects(folder: Path, names: list[str], questions: int) -> Iterator[Subject]:
    corpus = Corpus.load(folder)
    family = FAMILIES["idefics3"]
    found = find_checkpoint(MODEL)
    colsmol = load_model(found, family, torch.device("cpu"), torch.float32)
    processor = ColIdefics3Processor.from_pretrained(found.processor_folder)
    sample = np.linspace(0, len(corpus.questions) - 1, questions, dtype=int)
    texts = [corpus.questions[at] + family.prompts.query_suffix for at in sample]
    ids = [processor.process_texts([text])["input_ids"] for text in texts]
    if "colsmol" in names:
        best = [np.argsort(-_scores(corpus.queries[at], corpus.pages))[:_CANDIDATES] for at in sample]
        yield Subject("colSmol, a query", colsmol, family, ids, [[corpus.pages[at] for at in each] for each in best])
    if "neomme" in names:
        neomme = build("neomme", full=True)[0].requires_grad_(False)
        yield Subject("NeoMME-260M with random weights, a query", neomme, FAMILIES["neomme"], ids[::4])
    if "tile" in names:
        with pypdfium2.PdfDocument(min((folder / "pdf").glob("*.pdf"))) as pdf:
            page = pdf[0].render(scale=2).to_pil()
        tiles = processor.process_images([page])["pixel_values"][0]
        busiest = tiles[tiles.flatten(1).std(1).topk(3).indices]
        # Embedded here, since ONNX Runtime refuses the export of this one step.
        patches = colsmol.model.vision_model.embeddings(busiest, torch.ones(3, 32, 32, dtype=torch.bool))
        yield Subject("colSmol's vision tower, one tile", colsmol, family, list(patches.split(1)))


def _scores(query: Vectors, pages: list[Vectors]) -> Any:
    return np.array([(page @ query.T).max(axis=0).mean() for page in pages])


def _give_up(*_: object) -> None:
    raise TimeoutError("it took longer than --patience")


def start(subject: Subject, skip: list[str], patience: int) -> Iterator[tuple[str, Forward, float]]:
    """Each runtime that works, and the seconds to its first result."""
    with tempfile.TemporaryDirectory() as work:
        graph = Path(work, "model.onnx")
        makers: dict[str, Callable[[], Forward]] = {
            _BASELINE: lambda: ours(subject),
            "stock": lambda: Call(subject.model),
            "bfloat16": lambda: bfloat16(subject),
            "int8": lambda: int8(subject),
            "onnx": lambda: onnx_float32(subject, graph),
            "onnx-int8": lambda: onnx_int8(graph),
            "compile": lambda: compiled(subject),
        }
        signal.signal(signal.SIGALRM, _give_up)
        for name, make in makers.items():
            if name in skip:
                continue
            began = time.perf_counter()  # By the clock, since compilers are other processes.
            signal.alarm(patience)
            try:
                forward = make()
                with torch.inference_mode():
                    forward(subject.inputs[0])
            except Exception as error:
                print(f"{name} did not start: {type(error).__name__}: {str(error)[:300]}", flush=True)
                continue
            finally:
                signal.alarm(0)
            yield name, forward, time.perf_counter() - began


def compare(subject: Subject, runtimes: list[tuple[str, Forward, float]]) -> None:
    times: dict[str, list[float]] = {name: [] for name, _, _ in runtimes}
    vectors: dict[str, list[Vectors]] = {name: [] for name in times}
    with torch.inference_mode():
        for values in subject.inputs:
            for name, forward, _ in runtimes:
                began = time.process_time()
                output = forward(values)
                times[name].append(time.process_time() - began)
                vectors[name].append(unit(output[0].float().numpy()))
    print(f"{subject.name}: {len(subject.inputs)} inputs")
    for name, _, first in runtimes:
        low, ratio, high = np.percentile(np.divide(times[_BASELINE], times[name]), [25, 50, 75])
        cosines = (np.concatenate(vectors[name]) * np.concatenate(vectors[_BASELINE])).sum(axis=1)
        line = (
            f"  {name:10} {1000 * np.median(times[name]):6.0f} ms, {ratio:.2f} times as fast "
            f"({low:.2f} to {high:.2f}); first result in {first:.1f} s; "
            f"cosine {cosines.mean():.5f}, least {cosines.min():.5f}"
        )
        if subject.pages:
            new, old = (np.array(list(map(_scores, vectors[each], subject.pages))) for each in (name, _BASELINE))
            same = (np.argsort(-new)[:, :10] == np.argsort(-old)[:, :10]).all(axis=1).sum()
            line += f"; same top 10 for {same}; scores move by up to {np.abs(new - old).max():.1e}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    names = ["colsmol", "neomme", "tile"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    others = ["stock", "bfloat16", "int8", "onnx", "onnx-int8", "compile"]
    parser.add_argument("--skip", nargs="+", choices=others, default=[])
    parser.add_argument("--questions", type=int, default=32, help="NeoMME takes every fourth")
    parser.add_argument("--patience", type=int, default=180, help="seconds for a runtime to give its first result")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for subject in subjects(args.corpus, args.only, args.questions):
        compare(subject, list(start(subject, args.skip, args.patience)))


if __name__ == "__main__":
    main()
