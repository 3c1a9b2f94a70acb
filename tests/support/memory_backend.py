"""A whole back end made of dictionaries, which shows how little one needs. Its locations are `memory://NAME`."""

import copy
import math
import operator
import threading
from collections import defaultdict

from colpali_rag import NotFoundError, StoreError
from colpali_rag.store.backends.base import VISUAL, WORDS, Backend, BackendLimits, Catalog, PageVectors, Point
from colpali_rag.store.backends.conditions import AllOf, Among, AnyOf, HasId, InRange, NoneOf
from colpali_rag.store.backends.registry import Registration
from colpali_rag.store.backends.table_blobs import TableBlobs

REGISTRATION = Registration(__name__, ("memory",))
_locations = defaultdict(dict)


def connect(location, collection, create, options):
    if not create and collection not in _locations[location]:
        raise NotFoundError(f"There is no index named {collection!r} at {location}.")
    return _locations[location].setdefault(collection, MemoryBackend(location, collection))


def list_collections(location, options):
    return sorted(_locations[location])


class MemoryBackend(Backend):
    # Few results at once, so that the tests see the store keep to a back end's limits.
    limits = BackendLimits(max_results=7)

    def __init__(self, location, collection):
        self._place = location, collection
        self._tables = self.pages, self.catalog, images = MemoryTable(), MemoryTable(), MemoryTable()
        self.blobs = TableBlobs(images)

    def siblings(self):
        return list_collections(self._place[0], None)

    def drop(self):
        location, collection = self._place
        del _locations[location][collection]
        for table in self._tables:
            table.points = None

    def close(self):
        pass


class MemoryTable(PageVectors, Catalog):
    """It inherits MaxSim in the client."""

    def __init__(self):
        self.points = {}
        self._lock = threading.RLock()

    def create(self, dim, bits):
        pass

    def upsert(self, points):
        with self._lock:
            for point in copy.deepcopy(points):
                if point.vectors is not None:
                    point.vectors = point.vectors.astype("float16").astype("float32")
                self.points[point.id] = point

    def upsert_if(self, record, condition):
        with self._lock:
            if record.id not in self.points or passes(self.points[record.id], condition):
                self.upsert([record])

    def amend(self, pages):
        with self._lock:
            for page in copy.deepcopy(pages):
                if page.id in self.points:
                    self.points[page.id].sparse |= page.sparse
                    self.points[page.id].payload |= page.payload

    def retrieve(self, ids, fields, vectors=()):
        with self._lock:
            return [view(self._stored()[key], fields, vectors) for key in ids if key in self._stored()]

    def scroll(self, where, fields, limit, offset):
        with self._lock:
            ids = sorted(point.id for point in self._matching(where) if point.id >= (offset or ""))
            return self.retrieve(ids[:limit], fields), ids[limit] if len(ids) > limit else None

    def count(self, where):
        return len(self._matching(where))

    def delete(self, where):
        with self._lock:
            for point in self._matching(where):
                del self.points[point.id]

    def best_by_sparse(self, name, query, where, limit, fields):
        assert limit <= MemoryBackend.limits.max_results
        with self._lock:
            stored = self._stored().values()
            rows = {each.id: dict(zip(*each.sparse[name], strict=True)) for each in stored if name in each.sparse}
            weights = dict(zip(*query, strict=True))
            if name == WORDS:
                weights = {term: weight * rarity(term, rows) for term, weight in weights.items()}

            scores = {}
            for point in self._matching(where):
                row = rows.get(point.id, {})
                if shared := row.keys() & weights.keys():
                    scores[point.id] = sum(row[index] * weights[index] for index in shared)
            best = self.retrieve(sorted(scores, key=scores.get, reverse=True)[:limit], fields)
        return [Point(point.id, point.payload, score=scores[point.id]) for point in best]

    def _matching(self, where):
        with self._lock:
            return [point for point in self._stored().values() if where is None or passes(point, where)]

    def _stored(self):
        if self.points is None:
            raise StoreError("This index was dropped.")
        return self.points


def rarity(term, rows):
    """BM25's inverse document frequency."""
    having = sum(term in row for row in rows.values())
    return math.log(1 + (len(rows) - having + 0.5) / (having + 0.5))


def view(point, fields, vectors):
    payload = {key: value for key, value in point.payload.items() if fields is True or key in (fields or ())}
    sparse = {name: vector for name, vector in point.sparse.items() if name in vectors}
    return Point(point.id, copy.deepcopy(payload), point.vectors if VISUAL in vectors else None, sparse)


def passes(point, condition):
    match condition:
        case HasId(ids):
            return point.id in ids
        case Among(field, values):
            return any(item in values for item in items(point, field))
        case InRange(field):
            bounds = zip((operator.gt, operator.ge, operator.lt, operator.le), ("gt", "gte", "lt", "lte"), strict=True)
            tests = [(test, bound) for test, name in bounds if (bound := getattr(condition, name)) is not None]
            return any(all(test(item, bound) for test, bound in tests) for item in items(point, field))
        case AllOf(parts):
            return all(passes(point, part) for part in parts)
        case AnyOf(parts):
            return any(passes(point, part) for part in parts)
        case NoneOf(parts):
            return not any(passes(point, part) for part in parts)


def items(point, field):
    value = point.payload.get(field, [])
    return value if isinstance(value, list) else [value]
