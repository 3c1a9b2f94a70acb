"""An HTTP client for a model server that the caller named, which gets that server's key and no other."""

import ipaddress
import re

import httpx

from colpali_rag.errors import ColPaliRagError, InputError
from colpali_rag.util.urls import split_url

_QUOTED_CHARS = 500


def check_access(url: str, api_key: str | None) -> None:
    parts = split_url(url)
    # Read as part of the address, the password would show in errors.
    if "@" in parts.query or "@" in parts.fragment:
        raise InputError("The password in the server's URL holds ? or #. Write them as %3F and %23.")
    if api_key and not re.fullmatch(r"[!-~]+", api_key):
        raise InputError("The API key holds a space, a line break or a non-ASCII character. Copy it again.")


def client_for(url: str, api_key: str | None, timeout: httpx.Timeout, failure: type[ColPaliRagError]) -> httpx.Client:
    host = split_url(url).hostname or ""
    headers = {"Content-Type": "application/json", "User-Agent": "colpali-rag"}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"

    # A company's own server is often signed by an authority that only the system knows.
    trusted = httpx.create_ssl_context()
    trusted.load_default_certs()

    # With a transport of its own, the client looks for no proxy.
    transport = httpx.HTTPTransport(verify=trusted) if _is_this_machine(host) else None
    try:
        return httpx.Client(headers=headers, verify=trusted, transport=transport, timeout=timeout)
    except (ImportError, ValueError) as error:
        raise failure(
            f"The proxy in the environment cannot be used ({error}). Mend it, or add {host} to NO_PROXY."
        ) from None


def without_base64(reply: str) -> str:
    """The start of a server's complaint. Some servers echo the request, images and all."""
    return re.sub(r"[A-Za-z0-9+/=]{200,}", "...", reply)[:_QUOTED_CHARS]


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
