"""Tell URLs from paths, and keep secrets out of them."""

import os
import re
from urllib.parse import SplitResult, unquote, urlsplit

from colpali_rag.errors import InputError

_SECRET = re.compile(
    r"x-(amz|goog|oss)-.*|(aws|oss)accesskeyid|googleaccessid|key-pair-id|sig|(oauth_)?signature|hmac|jwt|tempauth"
    r"|((access|auth|id|api|oauth|private|refresh|session|security|bearer)[-_]?)?token|__token__|hdnts"
    r"|(api|access|auth|secret)[-_]?key|(client[-_]?)?secret|password|auth|authorization"
)
# These change with each fresh link, but beside no signature they may say which document is meant.
_COMPANIONS = {
    _SECRET: re.compile(r"expires|exp|x-id|response-(content-.*|cache-control|expires)"),
    re.compile("key-pair-id"): re.compile("policy"),
    re.compile("signature"): re.compile("keyname|urlprefix"),
    re.compile("sig"): re.compile(r"s(v|s|rt?|pr?|es?|t|ip?|dd|[au]oid|cid|k(oid|tid|[tesv]))|rsc[cdelt]"),
}
_NEXT_IN_CHAIN = re.compile(r"::(?=\w+://)")
_ADDRESS_IN_TEXT = re.compile(r"""[^\s'"<>]*(://|\?)[^\s'"<>]*""")


def is_url(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    if not separator or len(scheme) < 2:  # One letter is a Windows drive.
        return False
    # The scheme alone is parsed, since what follows it in an fsspec URL need not be a valid host.
    return "/" not in scheme and urlsplit(f"{scheme}://").scheme == scheme.lower()


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise InputError(f"This URL is malformed ({error}). Check its host and port.") from None


def is_http_url(text: str) -> bool:
    parts = split_url(text)
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def without_credentials(url: str) -> str:
    """The rest is left to the letter, since it names a stored document.

    `urlsplit` would miss a password that holds "#" or "?", and one inside a chain such as `zip://a::ftp://b`.
    """
    scheme, *links = url.split("://")
    kept = [scheme]
    for link in links:
        authority, slash, path = link.partition("/")
        host = authority.rpartition("@")[2]
        kept.append(host + slash + path)
    return "://".join(kept)


def without_secrets(name: str) -> str:
    """Less its credentials, signature and tokens. What says which document it is stays, to the letter."""
    name = without_credentials(name)
    if "=" not in name:
        return name
    return "::".join(map(_unsigned, _NEXT_IN_CHAIN.split(name)))


def without_fragment(url: str) -> str:
    """A web server never sees the fragment. In any other URL, "#" is part of a name."""
    return url.partition("#")[0] if url.lower().startswith(("http://", "https://")) else url


def scrubbed(message: str) -> str:
    """Another library's message, less the secrets of each address in it."""
    return _ADDRESS_IN_TEXT.sub(lambda match: without_secrets(match[0]), message)


def path_of(text: str) -> str:
    """The path in a `file://` address. Anything else is returned as it is."""
    match = re.fullmatch(r"file://(?:localhost(?=/))?(.*)", text, re.DOTALL | re.IGNORECASE)
    if not match:
        return text
    literal = match[1]  # Not parsed, since "#" and "?" are part of a file's name.
    decoded = unquote(literal, errors="surrogateescape")
    return literal if os.path.lexists(literal) and not os.path.lexists(decoded) else decoded


def _unsigned(link: str) -> str:
    address, mark, fragment = link.partition("#")
    if any(_SECRET.fullmatch(_key(each)) for each in re.split("[&?]", fragment)):
        mark = ""
    path, _, query = address.partition("?")
    parameters = query.split("&")
    keys = list(map(_key, parameters))
    if any(map(_SECRET.fullmatch, keys)):
        dropped = [_SECRET, *(others for sign, others in _COMPANIONS.items() if any(map(sign.fullmatch, keys)))]
        kept = [each for each in parameters if each and not any(kind.fullmatch(_key(each)) for kind in dropped)]
        address = f"{path}?{'&'.join(kept)}" if kept else path
    return f"{address}#{fragment}" if mark else address


def _key(parameter: str) -> str:
    key, equals, _ = parameter.partition("=")
    return unquote(key).lower() if equals else ""
