"""Reach a Qdrant server: gRPC where it answers and REST otherwise, with retries and plain errors."""

import contextlib
import logging
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
import httpx
import numpy as np
from qdrant_client import QdrantClient, models
from qdrant_client import grpc as wire
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.conversions.conversion import payload_to_grpc
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from colpali_rag.errors import InputError, StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.store.backends.base import VISUAL, Point, ServerOptions
from colpali_rag.util.retries import RETRY_STATUSES, TransientError, retrying
from colpali_rag.util.urls import is_http_url, without_credentials
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)
_T = TypeVar("_T")

# This is the first with collection metadata, which marks a collection as ours.
OLDEST_SERVER = (1, 16)
# This is the first that can add a kind of vector to a collection.
_ADDS_VECTORS = (1, 18)
_TIMEOUT_SECONDS = 120
_RETRIES = 7
_KNOCK_SECONDS = 3
_REST_PORT = 6333
_GRPC_PORT = 6334
_WEB_PORTS = {"http": 80, "https": 443}
_PASSING = {
    "UNAVAILABLE",
    "DEADLINE_EXCEEDED",
    "RESOURCE_EXHAUSTED",
    "ABORTED",
    "INTERNAL",
    "CANCELLED",
    "UNKNOWN",
}


class RefusedError(StoreError):
    """The server understood the request and said no."""


class Transport:
    """The connection to a Qdrant server, which retries what may pass and words what does not."""

    def __init__(self, location: Any, options: ServerOptions) -> None:
        self._owned: list[QdrantClient] = []
        self._closed = False
        self._options = options
        self._inherited: list[QdrantClient] = []
        self._guard: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if isinstance(location, QdrantClient):
            self.name = "your QdrantClient's server"
            self._client = location
        elif isinstance(location, str) and is_http_url(location) and without_credentials(location) == location:
            self.name = location
            self._port = _stated_port(location) or self.call(_answering_port, location, retries=2)
            self._client = self._open(options)
        else:
            raise InputError(
                "An index is a folder, a QdrantClient, or an http(s) URL with no credentials in it (use api_key)."
            )

        # Collections are made over REST, where a server refuses an option that it does not know.
        self._admin = self._client
        self.local = type(self.client._client).__name__ == "QdrantLocal"
        if self.local:
            # It is not thread-safe.
            self._guard = threading.Lock()

        self.can_add_vectors = True
        try:
            if not self.local:
                self.can_add_vectors = self._check_version() >= _ADDS_VECTORS
            port = (options.grpc_port or self._usual_grpc_port()) if self._owned else None
            if port:
                self._try_grpc(options, port)
        except BaseException:
            self.close()
            raise
        watch_forks(self)

    @property
    def client(self) -> QdrantClient:
        if self._inherited and not self._owned:
            self._client = self._admin = self._open(self._options)
        return self._client

    @property
    def admin(self) -> QdrantClient:
        return self.client if self._inherited else self._admin

    @property
    def grpc(self) -> bool:
        return bool(getattr(self.client._client, "_prefer_grpc", False))

    def forked(self) -> None:
        """The child connects for itself, and over REST, since gRPC does not survive a fork.

        It keeps its parent's clients unused, since closing them would end the parent's connections.
        """
        self._inherited += self._owned
        self._owned = []

    def call(self, method: Callable[..., _T], *args: Any, retries: int = _RETRIES, **kwargs: Any) -> _T:
        """Every write is idempotent, so any call may be repeated."""

        def attempt() -> _T:
            try:
                with self._guard:
                    return method(*args, **kwargs)
            except ResourceExhaustedResponse as error:
                raise TransientError(str(error), error.retry_after_s) from error
            except ResponseHandlingException as error:
                raise TransientError(str(error.source)) from error
            except UnexpectedResponse as error:
                message = f"HTTP {error.status_code}: {error.content.decode(errors='replace')[:400]}"
                raise self._failure(message, error.status_code in RETRY_STATUSES) from error
            except grpc.RpcError as error:
                message = f"{error.code().name}: {error.details()}"
                raise self._failure(message, error.code().name in _PASSING) from error

        def attempt_while_open() -> _T:
            try:
                if not self._closed:
                    return attempt()
            except Exception:
                # A client that is closed in mid-call raises errors of every kind.
                if not self._closed:
                    raise
            raise StoreError(f"The index at {self.name} is closed. Open it again.")

        try:
            return retrying(retries)(attempt_while_open)
        except TransientError as error:
            raise StoreError(
                f"Qdrant at {self.name} did not respond properly in {retries + 1} tries ({error}). Check that it "
                "is running, then run the same command again."
            ) from error

    def upsert(self, collection: str, points: list[Point]) -> None:
        if self.grpc:
            request = wire.UpsertPoints(collection_name=collection, wait=True, points=map(_grpc_point, points))
            self.call(lambda: self.client.grpc_points.Upsert(request, timeout=_TIMEOUT_SECONDS))
        else:
            self.call(self.client.upsert, collection, [_rest_point(point) for point in points])

    def close(self) -> None:
        self._closed = True
        while self._owned:
            self._owned.pop().close()

    def _failure(self, message: str, passing: bool) -> Exception:
        if passing:
            return TransientError(message)
        needs_key = re.match("HTTP 40[13]|UNAUTHENTICATED|PERMISSION_DENIED", message)
        hint = " Check api_key= or --qdrant-api-key." if needs_key else ""
        return RefusedError(f"Qdrant at {self.name} refused a request: {message}{hint}")

    def _open(self, options: ServerOptions, **grpc_options: Any) -> QdrantClient:
        with warnings.catch_warnings():
            if urlsplit(self.name).hostname in ("localhost", "127.0.0.1", "::1"):
                warnings.filterwarnings("ignore", "Api key is used with an insecure connection")
            client = QdrantClient(
                self.name,
                port=self._port,
                api_key=options.api_key,
                timeout=_TIMEOUT_SECONDS,
                check_compatibility=False,
                **grpc_options,
            )
        self._owned.append(client)
        return client

    def _check_version(self) -> tuple[int, ...]:
        try:
            version = self.call(self.client.info, retries=2).version
        except (ValueError, AssertionError, AttributeError) as error:
            # It answered, but not as Qdrant does.
            raise StoreError(
                f"{self.name} is not a Qdrant server. If it is `colpali-rag serve`, open it in a browser, call its "
                "HTTP routes, or give it as the model (model= or --model); an index is a folder or a Qdrant URL."
            ) from error

        release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if release < OLDEST_SERVER:
            oldest = ".".join(map(str, OLDEST_SERVER))
            raise StoreError(f"Qdrant at {self.name} is version {version}. Upgrade it to {oldest} or later.")
        return release

    def _usual_grpc_port(self) -> int | None:
        # Beside any other REST port, 6334 may belong to another server.
        return _GRPC_PORT if self._port == _REST_PORT and not urlsplit(self.name).path.strip("/") else None

    def _try_grpc(self, options: ServerOptions, port: int) -> None:
        client = self._open(options, prefer_grpc=True, grpc_port=port)
        try:
            client.grpc_collections.List(wire.ListCollectionsRequest(), timeout=3)
            self._client = client
        except grpc.RpcError:
            logger.warning("No gRPC on port %d of %s; using REST, which writes more slowly.", port, self.name)


def _stated_port(url: str) -> int | None:
    try:
        httpx.URL(url)
        return urlsplit(url).port
    except (ValueError, httpx.InvalidURL) as error:
        raise InputError(f"This URL is malformed ({error}). Check its host and port.") from None


def _answering_port(url: str) -> int:
    """For a URL that names none. Qdrant's own goes first, so that a program that reached a server there still does."""
    address = httpx.URL(url)
    failures = []
    for port in (_REST_PORT, _WEB_PORTS[address.scheme]):
        try:
            httpx.get(address.copy_with(port=port), timeout=_KNOCK_SECONDS)
        except httpx.ReadTimeout:
            # The server is busy, but it is there.
            pass
        except httpx.TransportError as error:
            failures.append(f"port {port}: {error}")
            continue
        return port
    raise TransientError("; ".join(failures))


def _rest_point(point: Point) -> models.PointStruct:
    vectors: dict[str, Any] = {n: models.SparseVector(indices=i, values=v) for n, (i, v) in point.sparse.items()}
    if point.vectors is not None:
        vectors[VISUAL] = point.vectors.tolist()
    return models.PointStruct(id=point.id, vector=vectors, payload=point.payload)


def _grpc_point(point: Point) -> Any:
    message = wire.PointStruct(id=wire.PointId(uuid=point.id), payload=payload_to_grpc(point.payload))
    message.vectors.vectors.SetInParent()
    named = message.vectors.vectors.vectors
    for name, (indices, values) in point.sparse.items():
        named[name].sparse.CopyFrom(wire.SparseVector(indices=indices, values=values))
    if point.vectors is not None:
        named[VISUAL].multi_dense.ParseFromString(_multi_dense(point.vectors))
    return message


def _multi_dense(vectors: Vectors) -> bytes:
    """A MultiDenseVector in protobuf's wire format, made without a Python float for each number."""
    rows = np.ascontiguousarray(vectors, "<f4").view(np.uint8)
    # Field 1 of a DenseVector is its packed floats.
    inner = b"\x0a" + _varint(rows.shape[1])
    header = np.frombuffer(b"\x0a" + _varint(len(inner) + rows.shape[1]) + inner, np.uint8)
    return np.hstack([np.tile(header, (len(rows), 1)), rows]).tobytes()


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
