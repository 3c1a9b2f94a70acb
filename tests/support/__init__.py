import os
import random
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
INPUTS = DATA / "inputs"
MODEL = ROOT / "examples" / "tiny-colsmol"
SAMPLE = ROOT / "examples" / "sample-report.pdf"
RELEASE_CHECK = os.environ.get("RELEASE_CHECK") == "1"
DOOR = "What is the warehouse door code?"  # Only page 4, a scan, answers it.


def disk_bytes(folder):
    if b"tmpfs" in subprocess.check_output(["df", folder]):
        pytest.skip("tmpfs counts the holes in Edge's sparse files as used")
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def sampled(cases, count, seed=0):
    """All the cases in `make release-check`, and otherwise a seeded sample of them."""
    return list(cases) if RELEASE_CHECK else sorted(random.Random(seed).sample(cases, min(count, len(cases))))
