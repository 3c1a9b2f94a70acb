"""All that we know of the files inside a Qdrant Edge shard. They are no part of its API.

Whoever moves the pin of `qdrant-edge-py` must check this module, and only this one, against the new layout.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from colpali_rag.util.atomic import atomic_write

CONFIG = "edge_config.json"
# Two of the log's files stay on disk. At Edge's 32 MB each, they outweigh a thousand compact pages.
_LOG_FILE_BYTES = 8 << 20
_SEGMENTS = "segments"
_UNFINISHED = "temp_segments"
# This one is ours. It lists the segments that there were when a compaction began, until that has ended.
_BEFORE_COMPACTION = "before-compaction"
_STATE = "segment.json"
_VERSION = "version.info"
_SMALL_BYTES = 4096


def is_shard(folder: Path) -> bool:
    return (folder / _SEGMENTS).exists()


def has_dense_vector(shard: Path, name: str) -> bool:
    return name in (json.loads((shard / CONFIG).read_bytes()).get("vectors") or {})


def fill_in_config(shard: Path, indexing_kilobytes: int) -> None:
    """Set what format 1 left at Edge's default, and the size of the log's files, for which Edge has no argument."""
    config = json.loads((shard / CONFIG).read_bytes())
    if config["optimizers"]["indexing_threshold"] is None or not config.get("wal_options"):
        config["optimizers"]["indexing_threshold"] = config["optimizers"]["indexing_threshold"] or indexing_kilobytes
        config["wal_options"] = {"segment_capacity": _LOG_FILE_BYTES, "segment_queue_len": 0, "retain_closed": 1}
        with atomic_write(shard / CONFIG) as file:
            file.write(json.dumps(config).encode())


def segments(shard: Path) -> list[Path]:
    # Edge marks a segment that it has replaced with a suffix, and may be killed before it removes it.
    return sorted(path for path in shard.glob(f"{_SEGMENTS}/[!.]*") if path.is_dir() and not path.suffix)


def segment_bytes(shard: Path) -> int:
    """What the segments take on disk, without the holes in their sparse files."""
    files = (path.stat() for path in shard.glob(f"{_SEGMENTS}/**/*"))
    return sum(getattr(file, "st_blocks", file.st_size // 512) * 512 for file in files)


def part_of(name: str) -> str:
    """What must be set aside with a damaged file: its segment, or else its shard. Both begin with the shard's name."""
    shard, below, *rest = name.split("/")
    return f"{shard}/{_SEGMENTS}/{rest[0]}" if below == _SEGMENTS else shard


def has_log_and_config(shard: Path) -> bool:
    return any(shard.glob("wal/open-*")) and (shard / CONFIG).exists()


def looks_whole(segment: Path) -> bool:
    """Edge deletes or refuses a segment that does not."""
    try:
        json.loads((segment / _STATE).read_bytes())
        return bool((segment / _VERSION).read_bytes())
    except (FileNotFoundError, ValueError):
        return False


def is_half_made(segment: Path) -> bool:
    """Edge writes the version mark last, so a kill leaves none on a segment that is empty or a compaction's copy."""
    if (segment / _VERSION).exists():
        return False
    with suppress(FileNotFoundError):
        if segment.name.encode() not in (segment.parents[1] / _BEFORE_COMPACTION).read_bytes():
            return True
    return not any(file.stat().st_size for file in segment.glob("*id_tracker*"))


def begin_compaction(shard: Path) -> None:
    (shard / _BEFORE_COMPACTION).write_text("\n".join(segment.name for segment in segments(shard)))


def end_compaction(shard: Path) -> None:
    """After a kill, Edge would keep its unfinished copies for good, with any documents that are deleted later."""
    for copy in shard.glob(f"{_UNFINISHED}/*"):
        shutil.rmtree(copy, ignore_errors=True)
    (shard / _BEFORE_COMPACTION).unlink(missing_ok=True)


def holds_dense_vectors(file: Path) -> bool:
    return file.suffix == ".mmap" and file.parent.name.endswith("vectors")


def is_derived(name: str) -> bool:
    """Whether this is the name of a segment's folder that holds only an index of the rest."""
    return name.startswith(("payload_index", "vector_index"))


def is_needed_to_load(file: Path) -> bool:
    """Whether this is one of the small files without which a segment cannot be read."""
    is_small = file.stat().st_size <= _SMALL_BYTES or "id_tracker" in file.name
    return is_small and not any(map(is_derived, file.parts[-4:-1]))


def copy_version(shard: Path, segment: Path) -> None:
    """Give a segment the version mark of a sound shard's, which all have the same."""
    shutil.copyfile(next(shard.glob(f"{_SEGMENTS}/*/{_VERSION}")), segment / _VERSION)


def do_without_indexes(segment: Path) -> None:
    """A compacted segment insists on its search indexes, which may be what is damaged."""
    # After any of these errors the segment fails to load, and stays set aside.
    with suppress(FileNotFoundError, ValueError, KeyError):
        state = json.loads((segment / _STATE).read_bytes())
        for vector in state["config"].get("vector_data", {}).values():
            vector["index"] = {"type": "plain", "options": {}}
        for vector in state["config"].get("sparse_vector_data", {}).values():
            vector["index"]["index_type"] = "MutableRam"
        (segment / _STATE).write_text(json.dumps(state))


def drop_vectors_but(shard: Path, kept: str) -> bool:
    """Remove the storage of every other kind of vector. Returns whether there was any."""
    stores = [path for path in shard.glob(f"{_SEGMENTS}/*/vector_storage-*") if not path.name.endswith(kept)]
    for path in stores:
        shutil.rmtree(path)
    return bool(stores)
