"""A page shows what the file's own program shows, or a warning says what it lacks."""

import datetime
import re
import shutil

import openpyxl
import pytest
from docx import Document
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from pptx import Presentation

from colpali_rag import Limits, ReadError, read_pages
from colpali_rag.reading.office import losses
from tests.support import DATA
from tests.support.office import needs_libreoffice, odt, saved_as, xlsx

pytestmark = [needs_libreoffice, pytest.mark.slow]
long = pytest.mark.long


def read(source):
    return list(read_pages(source, image_size=200))


def said(pages):
    return " ".join(" ".join(page.text for page in pages).split())


def page_with(pages, word):
    (page,) = [page for page in pages if word in page.text.split()]
    return page


@pytest.mark.parametrize(
    "name, shown, absent",
    [
        ("hyperlink.docx", ["rehearsal"], []),
        ("formula.xlsx", ["857"], []),
        pytest.param("tracked.docx", ["linoleum", "650"], ["carpet", "800"], marks=long),
        pytest.param("date-field.docx", ["Signed on 14 March 2019"], [], marks=long),
        pytest.param("stale-reference.docx", ["See Annex Juniper"], ["Error"], marks=long),
        pytest.param("hashes.xlsx", ["2023"], ["###"], marks=long),
        pytest.param("clipped.xlsx", ["skylight"], ["dripsOpen"], marks=long),
        pytest.param("print-area.xlsx", ["Fenugreek"], [], marks=long),
    ],
)
def test_a_file_says_what_its_author_sees(name, shown, absent):
    text = said(read(DATA / "cases" / name))
    assert [each for each in shown + absent if each in text] == shown


@long
def test_pages_keep_their_names():
    assert {"Lighthouse", "Dec"} <= set(page_with(read(DATA / "cases" / "wide.xlsx"), "892").text.split())
    assert "Meadowbank" in page_with(read(DATA / "cases" / "sheet-names.xlsx"), "143").label
    slides = read(DATA / "cases" / "hidden-slide.pptx")
    assert [page_with(slides, word).label for word in ("Brakes", "Punctures")] == ["4", "6"]


@long
def test_an_equation_is_drawn_or_warned_of(caplog):
    is_drawn = "918" in said(read(DATA / "cases" / "equations.docx"))
    assert is_drawn != ("libreoffice-math" in caplog.text)


@pytest.mark.skipif(not shutil.which("fc-list"), reason="needs fontconfig")
def test_a_script_with_no_font_is_named(mocker, caplog):
    only_latin = mocker.patch.object(losses, "subprocess")
    only_latin.run.return_value.stdout = "20-7e a0-17f"
    read(DATA / "cases" / "missing-font.docx")
    assert "its Tamil letters" in caplog.text


def field(code, result):
    steps = [f'<w:fldChar w:fldCharType="{step}"/>' for step in ("begin", "separate", "end")]
    parts = [steps[0], f"<w:instrText>{code}</w:instrText>", steps[1], f"<w:t>{result}</w:t>", steps[2]]
    return "".join(f"<w:r>{part}</w:r>" for part in parts)


def letter(path):
    who = 'w:id="1" w:author="A"'
    document = Document()
    document.sections[0].header.paragraphs[0].text = "Letterhead"
    document.add_comment(document.add_paragraph("Opening").runs, "aside")
    document.add_paragraph().add_run("concealed").font.hidden = True
    paragraphs = [
        f"<w:del {who}><w:r><w:delText>800</w:delText></w:r></w:del><w:ins {who}><w:r><w:t>650</w:t></w:r></w:ins>",
        f"<w:moveFrom {who}><w:r><w:t>wanderer</w:t></w:r></w:moveFrom>",
        f"<w:moveTo {who}><w:r><w:t>wanderer</w:t></w:r></w:moveTo>",
        field(r'DATE \@ "yyyy-MM-dd"', "2019-03-14"),
    ]
    for runs in paragraphs:
        document.element.body.insert(-1, parse_xml(f"<w:p {nsdecls('w')}>{runs}</w:p>"))
    document.save(path)
    return path


@pytest.mark.parametrize("suffix", ["docx", *(pytest.param(each, marks=long) for each in ("doc", "odt", "rtf"))])
def test_a_letter_has_its_changes_accepted_and_hides_what_is_hidden(tmp_path, caplog, suffix):
    data = saved_as(letter(tmp_path / "letter.docx"), suffix).read_bytes()
    words = said(read(("letter.doc", data))).split()
    assert [word for word in words if "-" not in word] == ["Letterhead", "Opening", "650", "wanderer"]
    assert suffix != "docx" or "2019-03-14" in words
    assert "comments are not on its pages" in caplog.text


@long
def test_dates_stay_as_saved_in_the_other_word_formats(tmp_path):
    today = datetime.date.today().isoformat().encode("utf-16-le")
    data = saved_as(letter(tmp_path / "letter.docx"), "doc").read_bytes()
    assert "2019-03-14" in said(read(("old.doc", data.replace(today, "2019-03-14".encode("utf-16-le")))))
    assert said(read(("open.odt", odt("<text:date>14 March 2019</text:date>")))) == "14 March 2019"


def workbook(path):
    book = openpyxl.Workbook()
    wide = book.active
    wide.title = "Harbours"
    wide.append(["Harbour", *(f"Week{week}" for week in range(1, 41))])
    for row in range(1, 81):
        wide.append([f"Port{row}", *(1000 * row + week for week in range(1, 41))])
    wide.row_dimensions[3].hidden = True
    wide.column_dimensions["C"].hidden = True
    wide.print_area = "A1:B2"

    small = book.create_sheet("Notes & sums")
    small.append(["A title that is merged over three narrow columns"])
    small.merge_cells("A1:C1")
    small.append(["word " * 150 + "finale", 123456789.25, datetime.date(2023, 1, 30), "=400+457"])
    small["B2"].number_format = "#,##0.00"
    small["A2"].comment = Comment("aside", "A")
    small.column_dimensions["B"].width = small.column_dimensions["C"].width = 3
    chart = BarChart()
    chart.title = "Tonnage"
    chart.add_data(Reference(small, 2, 2))
    small.add_chart(chart, "H4")

    book.create_sheet("Payroll").append(["concealed"])
    book["Payroll"].sheet_state = "hidden"
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", ["xlsx", *(pytest.param(each, marks=long) for each in ("xls", "ods"))])
def test_a_workbook_shows_each_visible_value_with_its_row_and_heading(tmp_path, caplog, suffix):
    *wide, small = read(saved_as(workbook(tmp_path / "book.xlsx"), suffix))
    values = []
    for page in wide:
        assert page.label.startswith("Harbours, part ")
        words = set(page.text.split())
        for value in map(int, re.findall(r"\b\d{4,5}\b", page.text)):
            assert {f"Port{value // 1000}", f"Week{value % 1000}"} <= words
            values.append(value)
    assert sorted(values) == [
        1000 * row + week for row in range(1, 81) for week in range(1, 41) if 2 not in (row, week)
    ]

    assert small.label == "Notes & sums"
    for shown in ("three narrow columns", "finale", "123,456,789.25", "2023-01-30", "857", "Tonnage"):
        assert shown in said([small])
    assert not re.search("concealed|aside", said([*wide, small]))
    assert "comments are not on its pages" in caplog.text


def test_a_huge_sheet_is_refused_before_libreoffice_starts(mocker):
    run = mocker.patch("colpali_rag.reading.office.convert.run")
    with pytest.raises(ReadError, match=r"300,000 cells.*max_seconds"):
        list(read_pages(("huge.xlsx", xlsx([["a", "b", "c"]] * 100_000)), limits=Limits()))
    run.assert_not_called()


@pytest.mark.parametrize("suffix", ["pptx", *(pytest.param(each, marks=long) for each in ("ppt", "odp"))])
def test_slides_keep_their_numbers(tmp_path, caplog, suffix):
    deck = Presentation()
    for title in ("First", "concealed", "Third"):
        slide = deck.slides.add_slide(deck.slide_layouts[5])
        slide.shapes.title.text = title
    deck.slides[1].element.set("show", "0")
    slide.notes_slide.notes_text_frame.text = "aside"
    deck.save(tmp_path / "deck.pptx")

    pages = read(saved_as(tmp_path / "deck.pptx", suffix))
    assert [(page.label, page.text) for page in pages] == [("1", "First"), ("3", "Third")]
    assert "speaker notes" in caplog.text
