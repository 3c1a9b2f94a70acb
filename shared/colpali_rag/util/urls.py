"""Tell URLs from paths, and keep secrets out of them."""

from urllib.parse import SplitResult, urlsplit

from colpali_rag.errors import InputError


def is_url(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    # One letter is a Windows drive.
    return bool(separator) and len(scheme) > 1 and split_url(text).scheme == scheme.lower()


def split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise InputError(f"This URL is malformed ({error}). Check its host and port.") from None


def is_http_url(text: str) -> bool:
    parts = split_url(text)
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def without_credentials(url: str) -> str:
    """The rest is left to the letter, since it names a stored document."""
    credentials, at, _ = split_url(url).netloc.rpartition("@")
    return url.replace(credentials + at, "", 1)
