"""Convert an Office file to PDF with LibreOffice, which sees only a copy, in a folder of its own."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from colpali_rag.errors import ReadError
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office import ooxml, opendocument
from colpali_rag.reading.office.formats import PROTECTED, Format, format_of
from colpali_rag.reading.office.labels import label_sheets, label_slides
from colpali_rag.reading.office.links import cut_links, rtf_without_links
from colpali_rag.reading.office.losses import losses, recalculated
from colpali_rag.reading.office.package import Package
from colpali_rag.reading.office.process import run
from colpali_rag.reading.office.sheet_layout import lay_out
from colpali_rag.reading.office.word97 import keep_saved_fields

NOT_INSTALLED = (
    "Office files need LibreOffice, and its `soffice` is neither on PATH nor in its usual place. Install it (Debian "
    "or Ubuntu: apt install libreoffice-writer libreoffice-calc libreoffice-impress; macOS or Windows: from "
    "libreoffice.org), or export the file to PDF."
)
_ON_MACOS = "/Applications/LibreOffice.app/Contents/MacOS/soffice"
_WINDOWS_FOLDERS = ("PROGRAMFILES", "PROGRAMFILES(X86)")
_CELLS_A_SECOND = 2000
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


class Converted(NamedTuple):
    """A temporary PDF, and what it lacks."""

    path: str
    warnings: list[str]


@contextmanager
def converted(path: str, name: str, limits: Limits) -> Iterator[Converted]:
    with tempfile.TemporaryDirectory(prefix="colpali-rag-") as folder:
        pdf = os.path.join(folder, "document.pdf")
        try:
            # It lies apart, since on Windows a LibreOffice that was just killed may still hold files in it.
            with tempfile.TemporaryDirectory(prefix="colpali-rag-", ignore_cleanup_errors=True) as work:
                conversion = _Conversion(format_of(path, name), Path(work), limits)
                conversion.run(path).rename(pdf)
        except OSError as error:
            raise ReadError(f"It cannot be converted: {error.strerror}.") from None
        yield Converted(pdf, conversion.warnings)


class _Conversion:
    """One file's way to PDF. Workbooks and the binary formats go by OpenDocument, in which they can be mended."""

    def __init__(self, form: Format, work: Path, limits: Limits) -> None:
        program = find_libreoffice()
        if program is None:
            raise ReadError(NOT_INSTALLED)
        self._program = os.path.abspath(program)
        self._form = form
        self._work = work
        self._limits = limits
        self._copy = work / "document"
        self.warnings: list[str] = []
        _write_profile(work / "profile")

    def run(self, path: str) -> Path:
        form = self._form
        package = self._copy_in(path)
        if package is None or form.program == "calc":
            native = f"{form.program}8"
            package = Package(self._convert(form.filter, "odf", native), self._limits)
            if not form.is_zipped or "Binary" in form.filter:
                self.warnings += recalculated(package)
            self._prepare(package)
            if form.program == "calc":
                self.warnings += lay_out(package)
            package.save(self._copy)
            form = form._replace(filter=native)

        self.warnings += losses(package, self._program)
        pdf = self._convert(form.filter, "pdf", f"{form.program}_pdf_Export")
        if form.program == "calc":
            label_sheets(pdf)
        elif form.program == "impress":
            label_slides(pdf, package)
        return pdf

    def _copy_in(self, path: str) -> Package | None:
        """Returns the copy's parts, if it is a ZIP."""
        if self._form.is_zipped:
            package = Package(path, self._limits)
            self._prepare(package)
            package.save(self._copy)
            return package

        data = self._form.rewritten or Path(path).read_bytes()
        self._copy.write_bytes(rtf_without_links(data) if data.startswith(rb"{\rtf") else data)
        if self._form.filter == "MS Word 97":
            keep_saved_fields(self._copy)
        return None

    def _prepare(self, package: Package) -> None:
        if self._form.program == "calc":
            _check_size(package, self._limits)
        cut_links(package)
        (opendocument if package.is_open_document else ooxml).keep_saved_values(package)

    def _convert(self, reading: str, suffix: str, writing: str) -> Path:
        command = [
            self._program,
            f"-env:UserInstallation={(self._work / 'profile').as_uri()}",
            "--headless",
            "--norestore",
            f"--infilter={reading}",
            *("--convert-to", f"{suffix}:{writing}"),
            *("--outdir", str(self._work / "out")),
            str(self._copy),
        ]
        status = run(command, self._work, self._limits.max_seconds)
        result = self._work / "out" / f"document.{suffix}"
        if status or not result.is_file():
            raise ReadError(_why_not(self._form, status))
        return result


def _check_size(workbook: Package, limits: Limits) -> None:
    """Refuse at once what would only time out."""
    sheets = workbook.names(r"content\.xml|xl/worksheets/[^/]+\.xml")
    cells = sum(workbook.parts[name].count(end) for name in sheets for end in (b"</v>", b"</is>", b"</text:p>"))
    if cells > _CELLS_A_SECOND * limits.max_seconds:
        raise ReadError(
            f"This workbook has {cells:,} cells, too many to draw as pages in {limits.max_seconds:g} s. A database "
            "suits such data better. Save the part that people read, or raise Limits(max_seconds=...) or --max-seconds."
        )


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
