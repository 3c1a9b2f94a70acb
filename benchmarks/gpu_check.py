"""The GPU tests, then each architecture beside the usual loop, within a time budget. It downloads nothing.

Each step has a process of its own, since a CUDA error spoils a process and only a kill ends a hung kernel.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
MODELS = ("neomme", "colsmol", "colqwen2.5", "colpali")  # The default first, in case time runs out.
_NEED_A_DOWNLOAD = {"tiny", "tiled"}  # Fixtures.
_LARGEST_SHARE = 0.4  # Of the budget, so that one step that hangs leaves time for others.
_CLEANING_SECONDS = 5
_COLUMNS = (
    *("Step", "Pages/s", "x usual", "New shape ms", "Query ms", "x usual"),
    *("Busy p95 ms", "Peak GiB", "Cosine", "Seconds"),
)
_FIGURES = {
    "pages_per_second": ".1f",
    "page_ratio": ".2f",
    "new_shape_ms": ".0f",
    "query_ms": ".1f",
    "query_ratio": ".2f",
    "busy_query_ms": ".1f",
    "peak_gib": ".1f",
    "cosine": ".4f",
    "seconds": ".0f",
}


@dataclass
class Row:
    name: str
    ok: bool
    note: str = ""
    figures: dict[str, Any] = field(default_factory=dict)


class GpuTests:
    """A pytest plugin that keeps the tests which use the `gpu` fixture, and counts how they end."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [
            item for item in items if "gpu" in item.fixturenames and not _NEED_A_DOWNLOAD & {*item.fixturenames}
        ]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.outcome] += 1


def find_device(rehearse: bool) -> Row:
    import torch

    from colpali_rag.encoders.local.gpu import cuda

    if rehearse:
        return Row("device", True, f"a REHEARSAL on the CPU with tiny models; torch {torch.__version__}")
    if problem := cuda.why_unusable():
        return Row("device", False, problem)
    card = torch.cuda.get_device_properties(0)
    return Row("device", True, f"{card.name}, {card.total_memory / 2**30:.0f} GiB; torch {torch.__version__}")


def run_tests(rehearse: bool) -> Row:
    import pytest

    # Collecting every file would import both frameworks for nothing.
    files = [str(path) for path in sorted(ROOT.glob("tests/**/test_*.py")) if re.search(rb"\bgpu\b", path.read_bytes())]
    plugin = GpuTests()
    code = pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", *files], [plugin])
    note = ", ".join(f"{count} {outcome}" for outcome, count in plugin.outcomes.items())
    return Row("tests", code == 0 and (rehearse or not plugin.outcomes["skipped"]), note or "none ran")


def do_step(name: str, work: Path, rehearse: bool) -> Row:
    if name == "device":
        return find_device(rehearse)
    if name == "tests":
        return run_tests(rehearse)
    from benchmarks.gpu_model import measure

    figures, faults = measure(name.partition(",")[0], work, rehearse)
    return Row(name, not faults, "; ".join(faults), figures)


def supervise(name: str, command: list[str], environment: dict[str, str], work: Path, seconds: float) -> Row:
    """Run a command that writes its row into `work`, and kill it and its children if it takes too long."""
    if seconds <= 0:
        return Row(name, False, "not run: the budget was spent")
    print(f"{name}...", file=sys.stderr)
    result = work / "row.json"
    result.unlink(missing_ok=True)
    log = work / "log"
    start = time.monotonic()
    with log.open("w") as output:
        child = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        code = child.wait(seconds)
        row = Row(name, False, f"ended with status {code}")
        if code == 0 and result.exists():
            row = Row(**json.loads(result.read_text()))
    except subprocess.TimeoutExpired:
        row = Row(name, False, f"stopped after {seconds:.0f} s")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)
    row.figures["seconds"] = time.monotonic() - start
    if not row.ok:
        print(*log.read_text(errors="replace").splitlines()[-60:], sep="\n", file=sys.stderr)
    return row


def check(models: list[str], budget: float, rehearse: bool) -> list[Row]:
    deadline = time.monotonic() + budget - _CLEANING_SECONDS
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COLPALI_RAG_")}
    environment["HF_HUB_OFFLINE"] = "1"
    if rehearse:
        environment["CUDA_VISIBLE_DEVICES"] = ""

    def step(name: str, work: str, experimental: str = "0") -> Row:
        command = [sys.executable, "-m", "benchmarks.gpu_check", "--step", name, work, *["--rehearse"] * rehearse]
        # What a killed step leaves behind goes with `work`.
        settings = {"COLPALI_RAG_EXPERIMENTAL_GPU": experimental, "TMPDIR": work, "XDG_CACHE_HOME": work}
        seconds = min(deadline - time.monotonic(), _LARGEST_SHARE * budget)
        return supervise(name, command, environment | settings, Path(work), seconds)

    with tempfile.TemporaryDirectory() as work:
        rows = [step("device", work)]
        if not rows[0].ok:
            return rows
        rows.append(step("tests", work))
    for model in models:
        with tempfile.TemporaryDirectory() as work:  # One at a time, since the largest takes 8 GB of disk.
            rows += [step(model, work), step(f"{model}, experimental", work, "1")]
    return rows


def table(rows: list[Row]) -> str:
    lines = [[*_COLUMNS, "Result"]]
    for row in rows:
        figures = [format(row.figures[key], form) if key in row.figures else "" for key, form in _FIGURES.items()]
        lines.append([row.name, *figures, ": ".join(filter(None, ["ok" if row.ok else "FAILED", row.note]))])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[-1] = len("Result")  # A long note must not widen every line.
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) for line in lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU, with tiny models")
    parser.add_argument("--only", choices=MODELS, nargs="+", default=list(MODELS), help="measure only these")
    parser.add_argument("--budget", type=float, default=600, help="seconds for the whole run (600)")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        name, work = args.step
        Path(work, "row.json").write_text(json.dumps(vars(do_step(name, Path(work), args.rehearse))))
        return 0
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the step in hand is killed too.
    rows = check(args.only, args.budget, args.rehearse)
    print(table(rows))
    return 0 if all(row.ok for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
