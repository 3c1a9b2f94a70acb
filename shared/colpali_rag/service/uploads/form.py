"""Read an upload's form straight into a folder. The stock parser keeps every large file open until the end."""

import os
from email.message import Message
from email.utils import collapse_rfc2231_value
from pathlib import Path
from typing import IO, Any

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from colpali_rag import InputError
from colpali_rag.service.middleware.body_limit import MB

MAX_FILES = 10_000
_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_TEXT = {"anyOf": [{"type": "string"}, {"type": "null"}]}
_SCHEMA = {
    "type": "object",
    "required": ["files"],
    "properties": {
        "files": {"type": "array", "items": _FILE, "maxItems": MAX_FILES},
        "metadata": {**_TEXT, "description": "A JSON object."},
        "password": _TEXT,
        "wait": {"type": "boolean", "default": True, "description": "With false, the job ends after the text pass."},
    },
}
OPENAPI: dict[str, Any] = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _SCHEMA}}}}


class UploadForm:
    """File N of the form becomes `folder/N`. The other fields stay in memory, since one is a password."""

    def __init__(self, folder: Path) -> None:
        self.names: list[str] = []
        self._folder = folder
        self._fields: dict[str, bytearray] = {}
        self._header = bytearray()
        self._disposition = ""
        self._file: IO[bytes] | None = None
        self._field: str | None = None
        self._complete = False

    def text(self, field: str) -> str | None:
        return _decode(self._fields.get(field, b"")) or None

    async def read(self, request: Request) -> None:
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind != b"multipart/form-data" or b"boundary" not in options:
            raise _no_files()
        try:
            parser = MultipartParser(
                options[b"boundary"],
                {
                    "on_header_field": self._on_header,
                    "on_header_value": self._on_header,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_part,
                    "on_part_data": self._on_data,
                    "on_part_end": self._on_part_end,
                    "on_end": self._on_end,
                },
            )
            async for chunk in request.stream():
                await run_in_threadpool(parser.write, chunk)
        except FormParserError as error:
            raise InputError(f"The body is not valid multipart/form-data: {error}") from None
        finally:
            if self._file:
                self._file.close()
        if not self.names:
            raise _no_files()
        if not self._complete:
            raise InputError("The form ends before its closing boundary, so a file may be cut short. Send it again.")

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = _decode(self._header[len(name) :])
        self._header.clear()

    def _on_part(self) -> None:
        field = _parameter(self._disposition, "name")
        file_name = _parameter(self._disposition, "filename")
        self._disposition = ""
        if field == "files":
            if file_name is None:
                raise _no_files()
            if len(self.names) == MAX_FILES:
                raise HTTPException(400, f"An upload may hold {MAX_FILES:,} files. Send the rest in another.")
            self._file = (self._folder / str(len(self.names))).open("wb")
            # Browsers, curl and httpx write a quotation mark so.
            self.names.append(file_name.replace("%22", '"'))
        elif field in ("metadata", "password", "wait"):
            self._field = field
            self._fields[field] = bytearray()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(data[start:end])
        elif self._field:
            self._fields[self._field] += data[start:end]
            if len(self._fields[self._field]) > MB:
                raise InputError(f"The field `{self._field}` is over the limit of 1 MB.")

    def _on_part_end(self) -> None:
        if self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
        self._file = None
        self._field = None

    def _on_end(self) -> None:
        self._complete = True


def _parameter(disposition: str, name: str) -> str | None:
    # Not parse_options_header, which cuts a Windows path down to its last part.
    message = Message()
    message["Content-Disposition"] = disposition
    value = message.get_param(name, header="Content-Disposition")
    return collapse_rfc2231_value(value) if isinstance(value, tuple) else value


def _decode(data: bytes | bytearray) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _no_files() -> RequestValidationError:
    message = "Send one or more files as `files`, in multipart/form-data."
    return RequestValidationError([{"loc": ("body", "files"), "msg": message, "type": "missing"}])
