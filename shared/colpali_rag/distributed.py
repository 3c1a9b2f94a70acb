"""Index on many GPUs with Ray Data. Each actor holds one model, and writes to a Qdrant server."""

import json
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Unpack

from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.errors import ColPaliRagError, InputError, needs_extra, require_positive
from colpali_rag.index import PageIndex
from colpali_rag.index.options import OpenOptions, refuse_unknown
from colpali_rag.ingest.progress import note, progress_callback, warn_if_idle
from colpali_rag.reading.reader import Password
from colpali_rag.reading.sources import File, PathLike, Sources, discover, locate, name_clash, repeats
from colpali_rag.store.connect import takes_many_machines
from colpali_rag.types import Entry, OnProgress, Progress, Report, UserMetadata
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.urls import scrubbed

_TASKS_PER_WORKER = 8
_MOST_FILES_PER_TASK = 32


class _Worker:
    def __init__(self, tasks: list[list[str]], opening: dict[str, Any], adding: dict[str, Any]) -> None:
        logging.getLogger("colpali_rag").setLevel(logging.ERROR)  # The driver logs the report.
        self._tasks = tasks
        self._opening = opening
        self._adding = adding
        self._index: PageIndex | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            self._index = self._index or PageIndex(**self._opening)
            result = asdict(self._index.add(self._tasks[row["id"]], **self._adding))
        except ColPaliRagError as error:  # Returned, since Ray would bury it under its own traceback.
            result = {"error": str(error)}
        return {"result": json.dumps(result)}


def add_with_ray(
    sources: Sources,
    location: str,
    *,
    workers: int | None = None,
    metadata: UserMetadata = None,
    password: Password = None,
    root: PathLike | None = None,
    progress: bool | OnProgress | None = None,
    **options: Unpack[OpenOptions],
) -> Report:
    """Index files as `PageIndex.add` does, over the Ray cluster that is running, or a new one.

    Every node must see the files and any model folder at the same path.

    Args:
        sources: Files, folders or URLs. Workers cannot read bytes or file objects.
        location: The URL of a Qdrant server.
        workers: How many copies of the model to run. By default one for each GPU, or one if there is none.
        metadata: Stored with each document: a dictionary, or a function from its source to one.
        password: Opens encrypted PDFs: a string, or a function from the source to one.
        root: Name the documents by their paths inside this folder.
        progress: `True` draws a bar. A function is called with each `Progress`.
        **options: The keyword arguments of `PageIndex`, with which each worker opens the index.

    Returns:
        What happened to each file. One bad file never stops the rest.

    Raises:
        InputError: `location` is not a URL, or an option is unknown or cannot be used.
        ColPaliRagError: Ray is not installed, or the run failed. Running it again finishes it.
    """
    refuse_unknown(options, OpenOptions)
    if workers:
        require_positive("workers", workers)
    if not isinstance(location, str) or not takes_many_machines(location):
        raise InputError(
            "Several workers need a Qdrant server to write to. Give its URL as the index, or omit --ray. "
            "A folder or Milvus takes one writing machine."
        )
    if metadata is not None and not callable(metadata):
        check_metadata(metadata)
    with needs_extra("ray"):
        import ray.data
    base = None if root is None else locate(root)
    model = options.get("model")
    if isinstance(model, str | os.PathLike):
        options["model"] = canonical_name(model)  # Workers have their own working folder.
    report = Report()
    files = _list_files(sources, base, report)
    with PageIndex(location, **options) as index, progress_callback(progress) as callback:
        before = _versions(index)
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init(logging_level=logging.ERROR, log_to_driver=False)
        gpus = 0 if options.get("device") == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        workers = workers or gpus or 1
        size = min(len(files) // (workers * _TASKS_PER_WORKER) + 1, _MOST_FILES_PER_TASK)
        tasks = [files[start : start + size] for start in range(0, len(files), size)]
        opening = {"location": location, **options}
        adding = {"metadata": metadata, "password": password, "root": base}
        done = 0
        for result in _run(tasks, opening, adding, workers, gpus):
            if "error" in result:
                raise ColPaliRagError(result["error"])
            for name, entries in result.items():
                _merge(report, name, [Entry(**entry) for entry in entries])
                if name != "warnings":
                    done += len(entries)
            if callback:
                callback(Progress("", done, len(files), sum(e.pages for e in report.added), done / len(files)))
        # What a worker finished just before it died looks unchanged to the one that took over.
        after = _versions(index)
        report.added += [e for e in report.unchanged if before.get(e.source) != after.get(e.source)]
        report.unchanged = [e for e in report.unchanged if before.get(e.source) == after.get(e.source)]
        index.optimize()
    for entries in vars(report).values():
        entries.sort(key=lambda entry: entry.source)
    warn_if_idle(report)
    return report


def _versions(index: PageIndex) -> dict[str, str]:
    return {document.source: document.version for document in index.documents()}


def _list_files(sources: Sources, root: str | None, report: Report) -> list[str]:
    files: dict[str, File] = {}
    for found in discover(sources, None, root):
        if not isinstance(found, File):
            _merge(report, "failed" if found.failed else "skipped", [Entry(found.source, found.reason)])
        elif found.location is None:
            raise InputError("Ray workers read paths and URLs. Write bytes to shared storage first.")
        elif not repeats(found, files.setdefault(found.source, found)):
            note(report.failed, found.source, name_clash(found).reason)
    return [str(file.address or file.location) for file in files.values()]


def _run(
    tasks: list[list[str]], opening: dict[str, Any], adding: dict[str, Any], workers: int, gpus: int
) -> Iterator[dict[str, Any]]:
    import ray.data

    if not tasks:
        return
    workers = min(workers, len(tasks))
    dataset = ray.data.range(len(tasks), override_num_blocks=len(tasks))
    dataset.context.enable_progress_bars = False
    results = dataset.map(
        _Worker,
        fn_constructor_args=(tasks, opening, adding),
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
        num_cpus=0.5,  # Leaves room for the tasks that feed the actors.
        num_gpus=_gpu_share(workers, gpus),
        max_restarts=-1,
        max_task_retries=3,
    )
    try:
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(json.loads, batch["result"])
    except ray.exceptions.RayError as error:
        raise ColPaliRagError(
            f"The Ray run failed: {scrubbed(str(error))}\nRun the same command again to finish it."
        ) from None


def _gpu_share(workers: int, gpus: int) -> float:
    """Ray never pieces a share together from two GPUs, so the fullest one decides. It counts in ten-thousandths."""
    return 10_000 // math.ceil(workers / gpus) / 10_000 if gpus else 0


def _merge(report: Report, name: str, entries: list[Entry]) -> None:
    for entry in entries:
        if name in ("failed", "warnings"):
            note(getattr(report, name), entry.source, str(entry.reason))
        else:
            getattr(report, name).append(entry)
