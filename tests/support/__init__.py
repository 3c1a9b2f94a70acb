import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
INPUTS = DATA / "inputs"
MODEL = ROOT / "examples" / "tiny-colsmol"
SAMPLE = ROOT / "examples" / "sample-report.pdf"
DOOR = "What is the warehouse door code?"  # Only page 4, a scan, answers it.


def disk_bytes(folder):
    if b"tmpfs" in subprocess.check_output(["df", folder]):
        pytest.skip("tmpfs counts the holes in Edge's sparse files as used")
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
