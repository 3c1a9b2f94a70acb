"""The smallest Office files that LibreOffice opens. Each of `links` becomes a linked picture."""

import io
import subprocess
import zipfile

import pytest

from colpali_rag.reading.office.convert import find_libreoffice

needs_libreoffice = pytest.mark.skipif(not find_libreoffice(), reason="needs LibreOffice's `soffice` on PATH")

OOXML = "http://schemas.openxmlformats.org"
RELATION = f"{OOXML}/officeDocument/2006/relationships"
SPACES = f'xmlns:r="{RELATION}" xmlns:a="{OOXML}/drawingml/2006/main"'
SHAPE = '<a:xfrm><a:off x="0" y="{}"/><a:ext cx="6000000" cy="1500000"/></a:xfrm><a:prstGeom prst="rect"/>'


def zipped(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in parts.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def _relations(*inner, links=()):
    items = [f'Id="{kind}" Type="{RELATION}/{kind}" Target="{target}"' for kind, target in inner]
    items += [f'Id="l{at}" Type="{RELATION}/image" Target="{to}" TargetMode="External"' for at, to in enumerate(links)]
    body = "".join(f"<Relationship {item}/>" for item in items)
    return f'<Relationships xmlns="{OOXML}/package/2006/relationships">{body}</Relationships>'


def _package(main, media_type, parts):
    types = (
        f'<Types xmlns="{OOXML}/package/2006/content-types"><Default Extension="xml" ContentType="application/xml"/>'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/{main}" ContentType="application/vnd.openxmlformats-officedocument.{media_type}'
        '.main+xml"/></Types>'
    )
    return zipped({"[Content_Types].xml": types, "_rels/.rels": _relations(("officeDocument", main)), **parts})


def _picture(space, at):
    return (
        f'<{space}:pic><{space}:nvPicPr><{space}:cNvPr id="{at + 9}" name="p"/><{space}:cNvPicPr/></{space}:nvPicPr>'
        f'<{space}:blipFill><a:blip r:link="l{at}"/><a:stretch><a:fillRect/></a:stretch></{space}:blipFill>'
        f"<{space}:spPr>{SHAPE.format(1500000 * (at + 1))}</{space}:spPr></{space}:pic>"
    )


def docx(text, links=()):
    pictures = "".join(
        f'<w:p><w:r><w:drawing><wp:inline><wp:extent cx="4000000" cy="1500000"/><wp:docPr id="{at + 1}" name="p"/>'
        f'<a:graphic><a:graphicData uri="{OOXML}/drawingml/2006/picture">{_picture("pic", at)}</a:graphicData>'
        "</a:graphic></wp:inline></w:drawing></w:r></w:p>"
        for at in range(len(links))
    )
    document = (
        f'<w:document xmlns:w="{OOXML}/wordprocessingml/2006/main" xmlns:pic="{OOXML}/drawingml/2006/picture" '
        f'xmlns:wp="{OOXML}/drawingml/2006/wordprocessingDrawing" {SPACES}>'
        f"<w:body><w:p><w:r><w:t>{text}</w:t></w:r></w:p>{pictures}</w:body></w:document>"
    )
    parts = {"word/document.xml": document, "word/_rels/document.xml.rels": _relations(links=links)}
    return _package("word/document.xml", "wordprocessingml.document", parts)


def pptx(text, links=()):
    spaces = f'xmlns:p="{OOXML}/presentationml/2006/main" {SPACES}'
    pictures = "".join(_picture("p", at) for at in range(len(links)))
    background = '<p:bg><p:bgPr><a:blipFill><a:blip r:link="l0"/><a:stretch/></a:blipFill></p:bgPr></p:bg>'
    background = background if links else ""
    parts = {
        "ppt/presentation.xml": f'<p:presentation {spaces}><p:sldIdLst><p:sldId id="256" r:id="slide"/></p:sldIdLst>'
        '<p:sldSz cx="9144000" cy="6858000"/><p:notesSz cx="6858000" cy="9144000"/></p:presentation>',
        "ppt/_rels/presentation.xml.rels": _relations(("slide", "slides/slide1.xml")),
        "ppt/slides/slide1.xml": f"<p:sld {spaces}><p:cSld>{background}<p:spTree>"
        '<p:sp><p:nvSpPr><p:cNvPr id="2" name="t"/>'
        f'<p:cNvSpPr txBox="1"/><p:nvPr/></p:nvSpPr><p:spPr>{SHAPE.format(0)}</p:spPr><p:txBody><a:bodyPr/>'
        f"<a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>{pictures}</p:spTree></p:cSld></p:sld>",
        "ppt/slides/_rels/slide1.xml.rels": _relations(links=links),
    }
    return _package("ppt/presentation.xml", "presentationml.presentation", parts)


def xlsx(rows, links=()):
    spaces = f'xmlns="{OOXML}/spreadsheetml/2006/main" {SPACES}'
    cells = ("".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in row) for row in rows)
    data = "".join(f"<row>{row}</row>" for row in cells)
    pictures = "".join(
        f'<x:absoluteAnchor><x:pos x="0" y="{1500000 * (at + 1)}"/><x:ext cx="4000000" cy="1500000"/>'
        f"{_picture('x', at)}<x:clientData/></x:absoluteAnchor>"
        for at in range(len(links))
    )
    parts = {
        "xl/workbook.xml": f'<workbook {spaces}><sheets><sheet name="S" sheetId="1" r:id="worksheet"/></sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": _relations(("worksheet", "worksheets/sheet1.xml")),
        "xl/worksheets/sheet1.xml": f'<worksheet {spaces}><sheetData>{data}</sheetData><drawing r:id="drawing"/>'
        "</worksheet>",
        "xl/worksheets/_rels/sheet1.xml.rels": _relations(("drawing", "../drawings/drawing1.xml")),
        "xl/drawings/drawing1.xml": f'<x:wsDr xmlns:x="{OOXML}/drawingml/2006/spreadsheetDrawing" {SPACES}>'
        f"{pictures}</x:wsDr>",
        "xl/drawings/_rels/drawing1.xml.rels": _relations(links=links),
    }
    return _package("xl/workbook.xml", "spreadsheetml.sheet", parts)


def odt(text, links=(), sections=(), manifest=""):
    """Each of `sections` is a linked text file."""
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    media_type = "application/vnd.oasis.opendocument.text"
    spaces = f'xmlns:office="{urn}:office:1.0" xmlns:text="{urn}:text:1.0" xmlns:draw="{urn}:drawing:1.0" '
    spaces += f'xmlns:svg="{urn}:svg-compatible:1.0" xmlns:xlink="http://www.w3.org/1999/xlink"'
    body = f"<text:p>{text}</text:p>"
    for link in links:
        body += f'<text:p><draw:frame svg:width="9cm" svg:height="4cm"><draw:image xlink:href="{link}"/></draw:frame>'
        body += "</text:p>"
    for at, link in enumerate(sections):
        body += f'<text:section text:name="s{at}"><text:section-source xlink:href="{link}" text:filter-name="Text"/>'
        body += "<text:p/></text:section>"
    parts = {
        "mimetype": media_type,
        "content.xml": f'<office:document-content {spaces} office:version="1.2"><office:body><office:text>{body}'
        "</office:text></office:body></office:document-content>",
        "META-INF/manifest.xml": f'<manifest:manifest xmlns:manifest="{urn}:manifest:1.0" manifest:version="1.2">'
        f'<manifest:file-entry manifest:full-path="/" manifest:media-type="{media_type}"/>'
        f'<manifest:file-entry manifest:full-path="content.xml" manifest:media-type="text/xml">{manifest}'
        "</manifest:file-entry></manifest:manifest>",
    }
    return zipped(parts)


def saved_as(path, suffix):
    """The file, opened in LibreOffice and saved in another format."""
    if path.suffix != f".{suffix}":
        profile = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}"
        command = [find_libreoffice(), profile, "--headless", "--convert-to", suffix, path.name]
        subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    return path.with_suffix(f".{suffix}")
