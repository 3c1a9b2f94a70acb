"""Tell URLs from paths, and keep secrets out of them."""

from urllib.parse import SplitResult, urlsplit

from colpali_rag.errors import InputError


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
