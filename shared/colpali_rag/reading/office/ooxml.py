"""Make an Office Open XML file keep its saved values, which LibreOffice would work out anew, and differently."""

from lxml import etree

from colpali_rag.reading.office.package import Element, Package, remove
from colpali_rag.reading.office.word import keep_saved_text


def keep_saved_values(package: Package) -> None:
    keep_saved_text(package)

    for name in package.names(r"ppt/slide(s|Layouts|Masters)/[^/]+\.xml", rb"type=.datetime"):
        with package.editing(name) as slide:
            _freeze_dates(slide)

    # Programs that cannot calculate save 0 for each formula, and ask Excel to work them all out.
    zero_is_unknown = bool(package.names(r"xl/workbook\.xml", rb"fullCalcOnLoad=.(1|true)"))
    for name in package.names(r"xl/worksheets/[^/]+\.xml", rb"[<:]f[ >]"):
        with package.editing(name) as sheet:
            _freeze_formulas(sheet, zero_is_unknown)


def _freeze_dates(slide: Element) -> None:
    for field in slide.iter("{*}fld"):
        if field.get("type", "").startswith("datetime"):
            field.tag = f"{{{etree.QName(field).namespace}}}r"
            field.attrib.clear()
            etree.strip_elements(field, "{*}pPr")


def _freeze_formulas(sheet: Element, zero_is_unknown: bool) -> None:
    known = []
    has_unknown = False
    for formula in sheet.findall("{*}sheetData/{*}row/{*}c/{*}f"):
        cell = next(formula.iterancestors())
        value = cell.findtext("{*}v")
        is_text = cell.get("t") == "str" and value is not None and not zero_is_unknown
        if is_text or (value and not (zero_is_unknown and value == "0")):
            known.append(formula)
        else:
            has_unknown = True
            etree.strip_elements(cell, "{*}v")

    for formula in known:
        # A cell that is still to be worked out may take its formula from this one.
        if not (has_unknown and formula.get("t") == "shared"):
            remove(formula)
