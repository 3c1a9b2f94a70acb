"""Say plainly where an install cannot resolve. `make` runs this file, and it is a hook of the build.

It must run on any Python 3, with nothing installed.
"""

import platform
import sys
import sysconfig

LIGHT = "install without torch (pip install ./deploy/light) and give the URL of `colpali-rag serve` as the model"


def why_not(needs_torch):
    if sys.version_info < (3, 11):  # noqa: UP036
        return "This needs Python 3.11 or later. Try: make PYTHON=python3.12"
    if sysconfig.get_platform() == "win-arm64":
        return "Qdrant Edge has no build for Windows on ARM. Use an x64 Python, which Windows emulates, or WSL."
    if needs_torch and sys.platform == "darwin" and platform.machine() == "x86_64":
        return "torch has no current build for Intel Macs. On Apple silicon, use an arm64 Python. Otherwise " + LIGHT
    if needs_torch and sys.version_info >= (3, 15):
        return "colpali-engine needs Python 3.14 or earlier. Use one (make PYTHON=python3.14), or " + LIGHT
    return None


def require(needs_torch):
    problem = why_not(needs_torch)
    if problem:
        sys.exit(problem)


def get_build_hook():
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class Platform(BuildHookInterface):
        def initialize(self, version, build_data):
            require(needs_torch=True)

    return Platform


if __name__ == "__main__":
    require(needs_torch=True)
