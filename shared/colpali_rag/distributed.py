"""Index on many GPUs with Ray Data. Each actor holds one model, and writes to a Qdrant server."""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.errors import ColPaliRagError, InputError, needs_extra
from colpali_rag.index import PageIndex
from colpali_rag.ingest.progress import note, progress_callback
from colpali_rag.reading.sources import File, PathLike, Sources, discover, locate
from colpali_rag.types import Entry, OnProgress, Progress, Report
from colpali_rag.util.metadata import check_metadata

_TASKS_PER_WORKER, _MOST_FILES_PER_TASK = 8, 32


class _Worker:
    def __init__(self, tasks: list[list[str]], opening: dict[str, Any], adding: dict[str, Any]) -> None:
        logging.getLogger("colpali_rag").setLevel(logging.ERROR)  # The driver logs the report.
        self._tasks, self._opening, self._adding = tasks, opening, adding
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
    metadata: Any = None,
    password: Any = None,
    root: PathLike | None = None,
    progress: bool | OnProgress | None = None,
    **options: Any,
) -> Report:
    """`PageIndex(location, **options).add(sources, ...)`, over the Ray cluster that is running or a new one.

    Every node must see the files and any model folder at the same path.
    """
    if not isinstance(location, str) or "://" not in location:
        raise InputError("Several workers need a Qdrant server to write to. Give its URL as the index.")
    if metadata is not None and not callable(metadata):
        check_metadata(metadata)
    with needs_extra("ray"):
        import ray.data
    base, report = None if root is None else locate(root), Report()
    if isinstance(options.get("model"), str | os.PathLike):
        options["model"] = canonical_name(options["model"])  # Workers have their own working folder.
    files = _list_files(sources, base, report)
    with PageIndex(location, **options) as index, progress_callback(progress) as callback:
        before = {document.source: document.version for document in index.documents()}
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init(logging_level=logging.ERROR, log_to_driver=False)
        gpus = 0 if options.get("device") == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        workers = workers or gpus or 1
        size = min(len(files) // (workers * _TASKS_PER_WORKER) + 1, _MOST_FILES_PER_TASK)
        tasks = [files[start : start + size] for start in range(0, len(files), size)]
        arguments = (
            tasks,
            {"location": location, **options},
            {"metadata": metadata, "password": password, "root": base},
        )
        done = 0
        for result in _run(ray, arguments, min(workers, len(tasks)), min(gpus / workers, 1)) if tasks else ():
            if "error" in result:
                raise ColPaliRagError(result["error"])
            for name, entries in result.items():
                _merge(report, name, [Entry(**entry) for entry in entries])
                done += len(entries) * (name != "warnings")
            if callback:
                callback(Progress("", done, len(files), sum(e.pages for e in report.added), done / len(files)))
        # What a worker finished just before it died looks unchanged to the one that took over.
        after = {document.source: document.version for document in index.documents()}
        report.added += [e for e in report.unchanged if before.get(e.source) != after.get(e.source)]
        report.unchanged = [e for e in report.unchanged if before.get(e.source) == after.get(e.source)]
        index.optimize()
    for entries in vars(report).values():
        entries.sort(key=lambda entry: entry.source)
    return report


def _list_files(sources: Sources, root: str | None, report: Report) -> list[str]:
    locations: dict[str, None] = {}
    for found in discover(sources, None, root):
        if not isinstance(found, File):
            _merge(report, "failed" if found.failed else "skipped", [Entry(found.source, found.reason)])
        elif found.location is None:
            raise InputError("Ray workers read paths and URLs. Write bytes to shared storage first.")
        else:
            locations[found.location] = None
    return list(locations)


def _run(ray: Any, arguments: tuple[Any, ...], workers: int, gpu_share: float) -> Iterator[dict[str, Any]]:
    count = len(arguments[0])
    dataset = ray.data.range(count, override_num_blocks=count)
    dataset.context.enable_progress_bars = False
    results = dataset.map(
        _Worker,
        fn_constructor_args=arguments,
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
        num_cpus=0.5,  # Leaves room for the tasks that feed the actors.
        num_gpus=gpu_share,
        max_restarts=-1,
        max_task_retries=3,
    )
    try:
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(json.loads, batch["result"])
    except ray.exceptions.RayError as error:
        raise ColPaliRagError(f"The Ray run failed: {error}\nRun the same command again to finish it.") from error


def _merge(report: Report, name: str, entries: list[Entry]) -> None:
    for entry in entries:
        if name in ("failed", "warnings"):
            note(getattr(report, name), entry.source, str(entry.reason))
        else:
            getattr(report, name).append(entry)
