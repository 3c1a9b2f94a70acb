"""`download_model`: one folder that holds all of a model."""

import json
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from colpali_rag.encoders.checkpoint import MANIFEST, Checkpoint, find_checkpoint
from colpali_rag.encoders.refusals import refuse_by_config
from colpali_rag.encoders.training import prompts_of
from colpali_rag.errors import InputError, ModelError

logger = logging.getLogger(__name__)


def download_model(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Path:
    """Write one folder (adapter, base and processor) that loads with no network and no cache.

    Args:
        model: A hub name, or the folder of a checkpoint or adapter.
        folder: Where to write it. It must be new or empty.
        revision: The branch, tag or commit of a hub model. By default, the latest, or a pinned commit
            for the model that a new index gets.
        trust_remote_code: Whether to download the repository's Python files too. They are not run.

    Returns:
        The folder's absolute path, to give as `model`.

    Raises:
        InputError: The folder is not empty, is being written by another call, or lies inside the model's own.
        ModelError: The model cannot be downloaded or written, or has no safetensors weights.
    """
    target = Path(folder).expanduser().resolve()
    _require_empty(target)
    found = find_checkpoint(model, revision, code=trust_remote_code, vet=partial(_warn_if_refused, trust_remote_code))
    if target.is_relative_to(found.folder.resolve()) or target.is_relative_to(found.base_folder.resolve()):
        raise InputError(f"{target} is inside the model's own folder. Choose another.")

    lock = target.with_name(f".{target.name}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock, timeout=0):
            _require_empty(target)
            _write(found, target)
        # Any later call finds the folder full, so none needs the lock.
        with suppress(OSError):
            lock.unlink()
    except Timeout:
        raise InputError(f"Another download is writing to {target}. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise ModelError(f"Cannot write the model to {target}: {error}") from error
    return target


def _require_empty(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is not empty. Choose a new or empty folder.")


def _write(found: Checkpoint, target: Path) -> None:
    """It is built aside and renamed, so that an interrupted copy is never mistaken for a model."""
    staging = target.with_name(f".{target.name}.partial")
    ignore = shutil.ignore_patterns(".*", "checkpoint-*", "onnx", "*.bin", "*.pt", "*.pkl", "base")
    manifest: dict[str, Any] = {
        "origin": found.origin or found.name,
        "revision": found.revision,
        "base_revision": found.base_revision,
    }
    if family := found.family:
        manifest["prompts"] = asdict(prompts_of(found, family))

    shutil.rmtree(staging, ignore_errors=True)
    shutil.copytree(found.folder, staging, ignore=ignore, copy_function=shutil.copyfile)
    # copytree copies a read-only source's mode.
    staging.chmod(0o755)
    if found.adapter:
        shutil.copytree(found.base_folder, staging / "base", ignore=ignore, copy_function=shutil.copyfile)
        adapter = {**found.adapter, "base_model_name_or_path": "base", "revision": None}
        (staging / "adapter_config.json").write_text(json.dumps(adapter, indent=2))
    (staging / MANIFEST).write_text(json.dumps(manifest, indent=2))

    if target.exists():
        target.rmdir()
    staging.rename(target)


def _warn_if_refused(trust_remote_code: bool, found: Checkpoint) -> None:
    """Not an error: the folder may be for another use, such as the text model of `eval`."""
    try:
        refuse_by_config(found, trust_remote_code)
    except ModelError as error:
        logger.warning("This will not load as an index's model. %s", error)
