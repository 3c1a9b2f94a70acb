import os
import subprocess
import sys

import psutil
import pytest

from benchmarks import gpu_check
from tests.support import ROOT
from tests.support.servers import wait_until

HANG = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
print(child.pid, flush=True)
time.sleep(60)
"""


def supervise(script, work, seconds):
    return gpu_check.supervise("step", [sys.executable, "-S", "-c", script], dict(os.environ), work, seconds)


def is_dead(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_step_that_hangs_is_killed_with_its_children(tmp_path):
    row = supervise(HANG, tmp_path, 2)
    assert not row.ok and "stopped after" in row.note
    wait_until(lambda: is_dead(int((tmp_path / "log").read_text())), 10)


def test_a_step_that_crashes_or_has_no_time_fails(tmp_path, capsys):
    (tmp_path / "row.json").write_text('{"name": "the step before", "ok": true}')
    rows = [supervise(script, tmp_path, seconds) for script, seconds in (("1 / 0", 30), ("pass", 30), ("pass", 0))]
    assert gpu_check.table(rows).count("FAILED") == 3 and "budget was spent" in rows[2].note
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.slow
def test_without_a_gpu_it_says_why_and_fails():
    command = [sys.executable, "-m", "benchmarks.gpu_check"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and 'FAILED: CUDA_VISIBLE_DEVICES="" hides' in result.stdout


@pytest.mark.slow
@pytest.mark.long
def test_a_rehearsal_measures_and_sees_wrong_vectors(tmp_path, mocker):
    from benchmarks.encoding import ARCHITECTURES

    assert ARCHITECTURES.keys() <= set(gpu_check.MODELS)
    row = gpu_check.do_step("colsmol", tmp_path, rehearse=True)
    assert row.ok and row.figures["cosine"] > 0.999 and row.figures["page_ratio"] > 0
    mocker.patch("benchmarks.gpu_model._QUERY", "another query than the baseline had")
    row = gpu_check.do_step("colsmol", tmp_path, rehearse=True)
    assert not row.ok and "a query's vectors" in row.note
