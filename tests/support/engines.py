"""Find the engine of a test's own folder."""

from contextlib import suppress

import psutil


def engines(folder):
    found = psutil.process_iter(["cmdline"])
    lines = ((each, each.info["cmdline"] or []) for each in found)
    return [each for each, line in lines if str(folder) in line and any("qdrant_edge.daemon" in word for word in line)]


def kill_engine(folder):
    for engine in engines(folder):
        with suppress(psutil.NoSuchProcess):
            engine.kill()
