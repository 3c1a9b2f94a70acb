"""Convert an Office file to PDF with LibreOffice, which sees only a copy, in a folder of its own."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colpali_rag.errors import ReadError
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.formats import PROTECTED, Format, format_of
from colpali_rag.reading.office.links import copy_unlinked
from colpali_rag.reading.office.process import run

NOT_INSTALLED = (
    "Office files need LibreOffice, and its `soffice` is neither on PATH nor in its usual place. Install it (Debian "
    "or Ubuntu: apt install libreoffice-writer libreoffice-calc libreoffice-impress; macOS or Windows: from "
    "libreoffice.org), or export the file to PDF."
)
_ON_MACOS = "/Applications/LibreOffice.app/Contents/MacOS/soffice"
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)")
_MANY_SHEET_PAGES = 50
_SETTINGS = {
    "Office.Common/Security/Scripting": {
        "DisableMacrosExecution": "true",
        "MacroSecurityLevel": "3",
        "DisableActiveContent": "true",
        "BlockUntrustedRefererLinks": "true",
    },
    "Office.Writer/Content/Update": {"Link": "0"},  # Never; the two programs number it differently.
    "Office.Calc/Content/Update": {"Link": "1"},
}
# With these gone, it cannot open an HTTP, WebDAV, FTP or GIO address at all.
_NETWORK_PROVIDERS = ("3", "4", "4a", "6", "12", "12a", "12b", "999")
_PROVIDERS = "/org.openoffice.ucb.Configuration/ContentProviders/Local/SecondaryKeys/Office/ProviderData"


def find_libreoffice() -> str | None:
    """Its installers for macOS and Windows leave PATH alone."""
    folders = filter(None, map(os.environ.get, _WINDOWS_FOLDERS))
    on_windows = [os.path.join(folder, "LibreOffice", "program", "soffice.exe") for folder in folders]
    return next(filter(None, map(shutil.which, ("soffice", "libreoffice", _ON_MACOS, *on_windows))), None)


@contextmanager
def converted(path: str, name: str, limits: Limits) -> Iterator[str]:
    """Yield the path of a temporary PDF."""
    with tempfile.TemporaryDirectory(prefix="colpali-rag-") as folder:
        pdf = os.path.join(folder, "document.pdf")
        try:
            # It lies apart, since on Windows a LibreOffice that was just killed may still hold files in it.
            with tempfile.TemporaryDirectory(prefix="colpali-rag-", ignore_cleanup_errors=True) as work:
                _convert(path, name, Path(work), limits).rename(pdf)
        except OSError as error:
            raise ReadError(f"It cannot be converted: {error.strerror}.") from None
        yield pdf


def layout_warnings(path: str, name: str, pages: int) -> list[str]:
    with suppress(OSError):  # The caller notices a file that has gone.
        if pages > _MANY_SHEET_PAGES and format_of(path, name).program == "calc":
            return [
                f"This workbook prints on {pages:,} pages, and a wide sheet's columns are split among them. For "
                "fewer, set a print area or fit the sheets to one page wide, and add it again."
            ]
    return []


def _convert(path: str, name: str, work: Path, limits: Limits) -> Path:
    form = format_of(path, name)
    program = find_libreoffice()
    if program is None:
        raise ReadError(NOT_INSTALLED)
    copy = work / "document"
    if form.rewritten is None:
        copy_unlinked(path, copy, limits)
    else:
        copy.write_bytes(form.rewritten)
    _write_profile(work / "profile")
    command = [
        os.path.abspath(program),
        f"-env:UserInstallation={(work / 'profile').as_uri()}",
        "--headless",
        "--norestore",
        f"--infilter={form.filter}",
        *("--convert-to", f"pdf:{form.program}_pdf_Export"),
        *("--outdir", str(work / "out")),
        str(copy),
    ]
    status = run(command, work, limits.max_seconds)
    pdf = work / "out" / "document.pdf"
    if status or not pdf.is_file():
        raise ReadError(_why_not(form, status))
    return pdf


def _why_not(form: Format, status: int) -> str:
    if form.may_be_protected:
        return PROTECTED
    crash = f" (it ended with status {status})" if status else ""
    return (
        f"LibreOffice could not convert it{crash}. It may be damaged: open it and save it again. If no such file "
        f"converts, install LibreOffice {form.program.title()} (Debian or Ubuntu: libreoffice-{form.program})."
    )


def _write_profile(profile: Path) -> None:
    items = [
        f'<item oor:path="/org.openoffice.{group}"><prop oor:name="{key}"><value>{value}</value></prop></item>'
        for group, settings in _SETTINGS.items()
        for key, value in settings.items()
    ]
    items += [
        f'<item oor:path="{_PROVIDERS}"><node oor:name="Provider{number}" oor:op="remove"/></item>'
        for number in _NETWORK_PROVIDERS
    ]
    (profile / "user").mkdir(parents=True)
    (profile / "user" / "registrymodifications.xcu").write_text(
        f'<oor:items xmlns:oor="http://openoffice.org/2001/registry">{"".join(items)}</oor:items>'
    )
