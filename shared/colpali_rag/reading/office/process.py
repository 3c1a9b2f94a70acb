"""Run LibreOffice so that none of its several processes is left behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from colpali_rag.errors import ReadError

# A parent-death signal would reach one process. This kills them all when our pipe closes.
_DIE_WITH_PARENT = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


def run(command: list[str], work: Path, seconds: float) -> int:
    if sys.platform != "win32":
        command = ["/bin/sh", "-c", _DIE_WITH_PARENT, "sh", *command]

    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=work,
        env={**os.environ, **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(work))},
        start_new_session=True,
    ) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise ReadError(
                f"LibreOffice timed out after {seconds:g} s on this file. Export it to PDF; if it is only slow, "
                "raise Limits(max_seconds=...) or --max-seconds."
            ) from None
        finally:
            _kill_all(process)


def _kill_all(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        # An MCP client may start us with little on PATH.
        taskkill = os.path.join(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
        with suppress(OSError):
            subprocess.run([taskkill, "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        process.kill()
