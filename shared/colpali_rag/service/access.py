"""What a key may see and change. Each route that touches the index takes a `Reader` or a `Writer`, or needs it all."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request

from colpali_rag import InputError, NotFoundError, Page, PageIndex
from colpali_rag.adapters import fixed_scope, page_of_id, shown, within
from colpali_rag.service.config import ServiceConfig
from colpali_rag.types import Where
from colpali_rag.util.metadata import Metadata, check_metadata
from colpali_rag.util.names import file_name_of, spelling

_LONGEST_LABEL = 32


@dataclass(frozen=True)
class Access:
    """The rights of one key. With no scope, it has the whole index."""

    scope: Where | None = None
    write: bool = True

    def where(self, narrower: Where | None = None) -> Where | None:
        return within(self.scope, narrower)

    def page(self, index: PageIndex, page_id: str) -> Page:
        return page_of_id(index, page_id, self.scope)

    def source(self, index: PageIndex, name: str, *, exact: bool, to_change: bool = False) -> str:
        """The source that a name means within the scope. A document outside it is one that does not exist.

        A change never goes by the ending alone, or a repeated request could reach a namesake.
        """
        sources = [each.source for each in index.documents(self.where({"file_name": file_name_of(name)}))]
        meant = [source for source in sources if source == name]
        if not exact:
            meant = meant or [each for each in sources if spelling(each) == spelling(self.upload_name(name))]
        if not (exact or to_change):
            meant = meant or [each for each in sources if f"/{spelling(each)}".endswith(f"/{spelling(name)}")]

        if len(meant) > 1:
            raise InputError(f"{shown(name)} is ambiguous. Give one of: {', '.join(meant[:10])}")
        if not meant:
            raise NotFoundError(f"{shown(name)} is not in the index. Give a source as `GET /documents` lists it.")
        return meant[0]

    def resolve(self, index: PageIndex, name: str, *, exact: bool, to_change: bool = False) -> tuple[str, bool]:
        """The source and the `exact` to give the index, for an act on a whole document."""
        if self.scope is None:
            return name, exact
        source = self.source(index, name, exact=exact, to_change=to_change)
        if not self.has_all_of(index, source):
            raise HTTPException(403, "Only some pages of this document are within this key's scope.")
        return source, True

    def has_all_of(self, index: PageIndex, source: str) -> bool:
        """Whether no page of that source lies outside the scope."""
        return self.scope is None or not index.count({"source": source, "$not": self.scope})

    def upload_name(self, name: str) -> str:
        """Each scope has a folder of its own, so that two tenants' files of one name never meet."""
        if self.scope is None:
            return name
        spelled = json.dumps(self.scope, sort_keys=True, default=str)
        label = "-".join(re.findall(r"[A-Za-z0-9]+", " ".join(map(str, self.scope.values()))))[:_LONGEST_LABEL]
        return f"{label}-{hashlib.sha256(spelled.encode()).hexdigest()[:12]}/{name}"

    def labels(self) -> Metadata:
        """The metadata that puts a document within the scope."""
        return _labels_of(self.scope or {})

    def check_labels(self, metadata: Mapping[str, Any]) -> None:
        """Refuse metadata that would move a document out of the scope, or into another's as well."""
        for name, value in self.labels().items():
            for key in metadata:
                overlaps = f"{name}.".startswith(f"{spelling(key)}.") or spelling(key).startswith(f"{name}.")
                if overlaps and (key != name or json.dumps(metadata[key]) != json.dumps(value)):
                    raise HTTPException(403, f"This key's scope decides {name!r}. Leave {key!r} out of the metadata.")


def read_keys(config: ServiceConfig, index: PageIndex) -> dict[str, Access]:
    """Each key's rights. A mistake is refused now, by the key's place and never by the key itself."""
    if config.keys is not None and not (isinstance(config.keys, Mapping) and config.keys):
        raise InputError('keys must be one or more entries such as {"KEY": {"scope": {"tenant": "a"}, "write": true}}.')
    keys = {config.api_key: Access()} if config.api_key else {}
    for place, (key, rights) in enumerate((config.keys or {}).items(), 1):
        try:
            if not isinstance(key, str) or not key or key != key.strip() or key in keys:
                raise InputError("A key is text with no space around it, and is not the api_key too.")
            keys[key] = _access(rights, index)
        except InputError as error:
            raise InputError(f"Entry {place} of keys cannot be used. {error}") from None
    return keys


def _access(rights: object, index: PageIndex) -> Access:
    if not isinstance(rights, Mapping) or rights.keys() - {"scope", "write"}:
        raise InputError('It takes only "scope" and "write".')
    if not isinstance(rights.get("write", False), bool):
        raise InputError('"write" is true or false.')
    access = Access(fixed_scope(rights.get("scope")), rights.get("write", False))
    index.count(access.scope)
    if access.write:
        check_metadata(access.labels())
    return access


def _labels_of(scope: Where) -> Metadata:
    labels: Metadata = {}
    for name, test in scope.items():
        if name == "$and":
            parts = [_labels_of(part) for part in test]
        else:
            parts = [{name: test["$eq"] if isinstance(test, Mapping) and test.keys() == {"$eq"} else test}]
        for key, value in (item for part in parts for item in part.items()):
            if key.startswith("$") or isinstance(value, Mapping) or labels.setdefault(key, value) != value:
                raise InputError(
                    "A key that may write gives its scope to its uploads, so that must be plain values, as in "
                    '{"tenant": "acme"}. Or make the key read-only.'
                )
    return labels


async def _reader(request: Request) -> Access:
    access: Access = request.state.colpali_rag_access
    return access


Reader = Annotated[Access, Depends(_reader)]


async def _writer(access: Reader) -> Access:
    if not access.write:
        raise HTTPException(403, "This key may only read.")
    return access


async def _unscoped(access: Reader) -> None:
    if access.scope is not None:
        raise HTTPException(403, "This acts on the whole index, so it needs a key with no scope.")


Writer = Annotated[Access, Depends(_writer)]
WHOLE_INDEX = [Depends(_unscoped)]
CHANGES_WHOLE_INDEX = [*WHOLE_INDEX, Depends(_writer)]
