from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
INPUTS = DATA / "inputs"
MODEL = ROOT / "examples" / "tiny-colsmol"
SAMPLE = ROOT / "examples" / "sample-report.pdf"
DOOR = "What is the warehouse door code?"  # Only page 4, a scan, answers it.
