"""Make the fields of a binary Word file keep their saved results. The offsets are those of Microsoft's [MS-DOC]."""

import struct
from contextlib import suppress
from pathlib import Path

import olefile

_FLAGS = 0x0A
_USES_SECOND_TABLE = 0x0200
_IS_ENCRYPTED = 0x0100
# Where the header points to the fields of the body, headers, footnotes, endnotes and both kinds of text box.
_FIELD_LISTS = (0x11A, 0x122, 0x12A, 0x21A, 0x262, 0x272)
_BEGIN = 0x13
# References, sequences, the file's name and properties, dates, formulas and merge fields.
_RECOMPUTED = {3, 12, *range(14, 26), 27, 28, 29, 30, 31, 32, 34, 37, 59, 60, 64, 72, 85}
# LibreOffice does not evaluate this type, and shows its saved result.
_IF = 7


def keep_saved_fields(path: Path) -> None:
    """Changes the file in place. Whether one that cannot be read here is damaged is for LibreOffice to say."""
    with suppress(OSError, ValueError, IndexError, struct.error), olefile.OleFileIO(str(path), write_mode=True) as file:
        header = file.openstream("WordDocument").read()
        (flags,) = struct.unpack_from("<H", header, _FLAGS)
        if flags & _IS_ENCRYPTED:
            return

        name = "1Table" if flags & _USES_SECOND_TABLE else "0Table"
        table = bytearray(file.openstream(name).read())
        for pointer in _FIELD_LISTS:
            start, size = struct.unpack_from("<II", header, pointer)
            # The list has four bytes of position for each mark and one more, and then each mark with its type.
            marks = max(size - 4, 0) // 6
            for at in range(start + size - 2 * marks, start + size, 2):
                if table[at] & 0x1F == _BEGIN and table[at + 1] in _RECOMPUTED:
                    table[at + 1] = _IF
        file.write_stream(name, bytes(table))
