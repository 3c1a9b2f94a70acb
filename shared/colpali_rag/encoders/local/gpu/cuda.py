"""Find out why an NVIDIA GPU cannot be used, and what would mend it."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import torch

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # For each major version of CUDA.
_BUILDS = "pytorch.org/get-started lists the builds"


def is_expected() -> bool:
    """Whether this machine has a GPU that its user has not hidden on purpose."""
    if _hidden_by():
        return torch.cuda.is_available()
    return torch.cuda.is_available() or _on_the_bus() or _driver_version() is not None


def why_unusable(index: int | None = None) -> str | None:
    """The cause and its fix, or None if the GPU computes."""
    if not torch.cuda.is_available():
        return _why_unavailable()
    if (index or 0) >= torch.cuda.device_count():
        return f"torch sees {torch.cuda.device_count()} CUDA devices, numbered from 0. Name one of them."
    try:
        _run_a_kernel(index)  # torch calls a card available even if it has no code for it.
    except RuntimeError as error:
        if "out of memory" in str(error):  # It works. Whatever loads next says what did not fit.
            return None
        if "no kernel image" not in str(error):
            return _failed_to_start(error)
        major, minor = torch.cuda.get_device_capability(index)
        return (
            f"The {torch.cuda.get_device_name(index)} is sm_{major}{minor}, and torch {torch.__version__} has code "
            f"only for {', '.join(torch.cuda.get_arch_list())}. Install a build that has this card ({_BUILDS}); "
            "the one for CUDA 12.6 has sm_50 to sm_90."
        )
    return None


def _run_a_kernel(index: int | None) -> None:
    torch.ones(1, device="cuda" if index is None else f"cuda:{index}").add(1).item()


def _why_unavailable() -> str:
    if setting := _hidden_by():
        return f"{setting} hides every GPU. Unset it."
    driver = _driver_version()
    if driver is None and not _on_the_bus():
        return "No NVIDIA GPU was found. If this is a container on a machine with one, start it with --gpus all."
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build ({_BUILDS})."
    oldest = _OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    if driver is None:
        return (
            "There is an NVIDIA card, but nvidia-smi reaches no driver. In a container, install the NVIDIA Container "
            "Toolkit on the host and start it with --gpus all. Otherwise install a driver for CUDA "
            f"{torch.version.cuda}, and reboot."
        )
    if driver < oldest:
        return (
            f"The NVIDIA driver is version {driver}, and torch {torch.__version__} needs {oldest} or later. Upgrade "
            f"the driver, or install a build of torch for an older CUDA ({_BUILDS})."
        )
    try:
        torch.cuda.init()  # Raises what `is_available` swallowed.
    except RuntimeError as error:
        return _failed_to_start(error)
    return "CUDA started only at the second attempt. Run the program again."


def _failed_to_start(error: RuntimeError) -> str:
    cause = str(error).strip().partition("\n")[0]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    check = f"Check that CUDA_VISIBLE_DEVICES={visible} names a GPU in nvidia-smi" if visible else "Check nvidia-smi"
    return f"CUDA failed to start ({cause}). {check}; after a driver update or a suspend, reboot."


def _hidden_by() -> str | None:
    hiding = {"CUDA_VISIBLE_DEVICES": ("", "-1", "none", "nodevfiles"), "NVIDIA_VISIBLE_DEVICES": ("none",)}
    for name, values in hiding.items():
        value = os.environ.get(name)
        if value is not None and value.strip().lower() in values:
            return f'{name}="{value}"'
    return None


def _on_the_bus() -> bool:
    """Linux lists a card here even with no driver, and even inside a container."""
    for device in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor = (device / "vendor").read_text().strip()
            if vendor == _NVIDIA and (device / "class").read_text().startswith(_DISPLAY_CLASS):
                return True
    return False


def _driver_version() -> int | None:
    """The major version, if a driver runs and has a card."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        return int(result.stdout.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
