"""A URL names a stored document, so it keeps the name that release 1 gave it, less any secret."""

import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from colpali_rag import ReadError, Report, read_pages
from colpali_rag.distributed import _list_files
from colpali_rag.reading.sources import locate
from tests.support.colours import contents, pdf, write


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("S3://Bucket/Docs/", "S3://Bucket/Docs"),
        ("memory://docs/a@b #1?.pdf", "memory://docs/a@b #1?.pdf"),
        ("memory://[draft]/a.pdf", "memory://[draft]/a.pdf"),
        ("ftp://me:secret@files.invalid:21/a.pdf?", "ftp://files.invalid:21/a.pdf?"),
        ("ftp://me:s#e?c[r@et@files.invalid/a.pdf", "ftp://files.invalid/a.pdf"),
        ("zip://a.pdf::ftp://me:secret@files.invalid/a.zip", "zip://a.pdf::ftp://files.invalid/a.zip"),
        ("file:///docs/a #1?.pdf", "/docs/a #1?.pdf"),
    ],
)
def test_a_url_loses_its_credentials_and_nothing_else(url, name):
    assert locate(url) == name


@pytest.mark.parametrize(
    ("tail", "kept"),
    [
        ("?X-Amz-Credential=K/2025/s3&X-Amz-Expires=600&X-Amz-Signature=s&x-id=GetObject&versionId=3", "?versionId=3"),
        ("?AWSAccessKeyId=K&Expires=1&Signature=s%2F&response-content-type=x", ""),
        ("?X-Goog-Algorithm=a&X-Goog-Signature=s&generation=7", "?generation=7"),
        ("?Policy=p&Signature=s&Key-Pair-Id=k", ""),
        ("?sv=2022&sr=b&sp=r&se=2030&sig=s", ""),
        ("?id=5&access_token=s", "?id=5"),
        ("?policy=5&api-key=s", "?policy=5"),
        ("?id=5&sp=2&expires=2030&key=b", "?id=5&sp=2&expires=2030&key=b"),
        ("?id=5#access_token=s", "?id=5"),
        ("#anything", ""),
    ],
)
def test_a_link_loses_its_signature_and_keeps_what_names_it(tail, kept):
    assert locate(f"https://files.invalid/a.pdf{tail}") == f"https://files.invalid/a.pdf{kept}"


def test_file_addresses(index, tmp_path):
    spaced = write(tmp_path / "a b.pdf", 1)
    literal = write(tmp_path / "100%25 c%20d.pdf", 2)
    for path in (spaced, literal):
        for address in (path.as_uri(), f"file://{path}", path.as_uri().replace("//", "//localhost", 1)):
            assert locate(address) == str(path)
    index.add(spaced.as_uri())
    assert index.delete(spaced.as_uri()).source == str(spaced)


class Signed(BaseHTTPRequestHandler):
    """Serves the page whose key ends the link. A link that says so is refused, at once or when it is read."""

    def do_HEAD(self):
        refused = "secret" not in self.path or "expired" in self.path or ("late" in self.path and self.command == "GET")
        body = pdf(int(self.path[-1]))
        self.send_response(403 if refused else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), Signed) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_fresh_link_is_the_same_document(index, site):
    link = f"{site}/a.pdf?X-Amz-Signature="
    assert str(index.add([f"{link}secret-a1", f"{link}secret-b1"])) == "1 added"
    assert str(index.add(f"{link}secret-c1")) == "1 unchanged"
    assert contents(index) == {f"{site}/a.pdf": [1]}
    assert index.get(f"{link}secret-d1#page=1").file_name == "a.pdf"
    assert _list_files(f"{link}secret-e1", None, Report()) == [f"{link}secret-e1"]


@pytest.mark.slow
def test_links_that_only_a_token_tells_apart_are_not_merged_silently(index, site):
    links = [f"{site}/download?token=secret{key}" for key in (1, 2)]
    assert str(index.add(links)) == "1 added, 1 failed"
    assert "name=" in index.add(links[1]).warnings[0].reason


@pytest.mark.parametrize("fault", ["expired", "late"])
def test_a_refused_link_shows_no_secret(index, site, caplog, fault):
    link = f"{site}/a.pdf?X-Amz-Signature=secret/{fault}1"
    report = index.add(link)
    with pytest.raises(ReadError) as raised:
        list(read_pages(link))
    assert report.failed
    assert "secret/" not in f"{report!r} {caplog.text} {traceback.format_exception(raised.value)}"
