import io
from contextlib import closing

import pypdfium2
import pytest
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

from colpali_rag.reading.pdf.direction import Glyph, in_reading_order
from colpali_rag.reading.pdf.file import PdfFile
from colpali_rag.text.cleanup import clean, is_garbled
from tests.support import DATA

CASES = DATA / "cases"


def read(path, number=1):
    with open(path, "rb") as stream, closing(PdfFile(stream, None)) as file:
        return file.page(number, 64)


def shifted(text):
    """What a TrueType font with no Unicode map gives."""
    return "".join(chr(ord(letter) - 29) for letter in text)


@pytest.mark.parametrize(
    ("name", "number", "text"),
    [
        ("form", 2, "Application for a parking permit\nApplicant:\nTobias Fernleigh"),
        ("arabic-browser", 2, "تقرير المبيعات السنوي للشركة في عام 2024 والإيرادات خلال الربع الأول."),
        ("ocr-spaces", 2, "新しいシステムを導入します"),
        ("hyphen", 2, "The depot now runs on solar\xadpowered chargers, and needs less maintenance than before."),
        ("tex-accents", 2, "Le procédé de la société est décrit ici."),
        ("cropbox", 1, "Left page: harbour dredging costs"),
    ],
)
def test_the_text_is_what_the_page_shows(name, number, text):
    assert read(CASES / f"{name}.pdf", number).text == text


def test_a_garbled_layer_is_dropped_with_a_warning():
    page = read(CASES / "garbled.pdf")
    assert page.text == ""
    assert "OCR" in page.warnings[0]


def test_a_subset_font_without_a_unicode_map_is_garbled(tmp_path):
    registerFont(TTFont("Subset", "Vera.ttf", asciiReadable=False))
    buffer = io.BytesIO()
    canvas = Canvas(buffer, initialFontName="Subset")
    canvas.drawString(20, 300, "The lease on the north store ends in June, unless it is renewed.")
    canvas.save()
    (tmp_path / "sound.pdf").write_bytes(buffer.getvalue())
    (tmp_path / "garbled.pdf").write_bytes(buffer.getvalue().replace(b"/ToUnicode", b"/NoUnicode"))
    assert read(tmp_path / "sound.pdf").text.startswith("The lease")
    page = read(tmp_path / "garbled.pdf")
    assert page.text == "" and "OCR" in page.warnings[0]


def test_only_fields_that_can_be_read_on_the_page_are_text(tmp_path):
    canvas = Canvas(str(tmp_path / "a.pdf"), (400, 400))
    form = canvas.acroForm
    form.choice(name="port", value="p2", options=[("Oslo", "p1"), ("Tromso", "p2")], x=10, y=200)
    form.textfield(name="name", value="Zoë Quill", x=10, y=300)
    form.textfield(name="pin", value="swordfish", fieldFlags="password", x=10, y=150)
    form.textfield(name="state", value="internal", annotationFlags="hidden", x=10, y=100)
    form.textfield(name="aside", value="elsewhere", x=900, y=100)
    form.checkbox(name="agreed", checked=True, x=10, y=50)
    canvas.showPage()
    canvas.save()
    assert read(tmp_path / "a.pdf").text == "Zoë Quill\nTromso"


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_cropped_text_is_left_out(tmp_path, rotation):
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (600, 400))
    for x, y, text in [(10, 390, "proof"), (10, 250, "left"), (210, 250, "wind-"), (210, 236, "driven"), (210, 9, "x")]:
        canvas.drawString(x, y, text)
    canvas.save()
    with closing(pypdfium2.PdfDocument(buffer.getvalue())) as document:
        document[0].set_cropbox(200, 100, 400, 300)
        document[0].set_rotation(rotation)
        document.save(tmp_path / "a.pdf")
    text = read(tmp_path / "a.pdf").text
    assert sorted(text.replace("\xad", "-\n").split()) == ["driven", "wind-"]


def test_mixed_directions_come_in_reading_order():
    text = read(CASES / "mixed-directions.pdf").text
    assert "السلام عليكم، لا توجد إصلاحات في الأسبوع 12 من العام." in text
    assert "التقرير عن Acme Corp بمبلغ 1,234.50" in text
    assert "דוח מכירות שנתי של החברה לשנת" in text
    assert "The sign says שלום עולם in Hebrew letters." in text
    assert text.endswith("\nדוח מכירות שנתי")  # This line is turned on its side.  # noqa: RUF001


@pytest.mark.parametrize(("text", "step"), [("דוח מכירות של החברה", -1), ("שלום", 1), ("تقرير", 0)])
def test_text_that_is_in_order_is_left_alone(text, step):
    assert in_reading_order([Glyph(letter, at * step) for at, letter in enumerate(text)]) == text


@pytest.mark.parametrize(
    ("given", "cleaned"),
    [
        ("M\xa8uller, Fran\xb8cois, Dvo\u02c7r\xb4ak, tr`es na\xa8\u0131f", "Müller, François, Dvořák, très naïf"),
        ("e\ufb03cient \ufb02ow", "efficient flow"),
        ("the \x1crst o\x1ber is in the post", "the first offer is in the post"),
        ("\ufe8d\ufedf\ufeb4\ufefc\ufee1", "السلام"),
        ("a tur\xad\nbine, the turbine", "a turbine, the turbine"),
        ("low\ufffecost, low-cost", "low-cost, low-cost"),
        ("part XK-\r\n4410, Franco\ufffeGerman", "part XK-4410, Franco-German"),
        ("報 告 書 を 送 る", "報告書を送る"),
    ],
)
def test_typesetting_is_undone(given, cleaned):
    assert clean(given) == cleaned
    assert clean(cleaned) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "don\xb4t run `echo a` or `a b`, it\xb4s O\xb4Neil\xb4s",
        "東京 大阪 京都 神戸",
        "Total -\n12.5 3,400 (17) 0.25% $1,200\n" * 9,
        "\uf0b7Apples\n\uf0b7Pears\n\uf0b7Plums\n\uf0a8 Yes \uf0a8 No",
        "Scope" + "\ufffd" * 60 + "1\nTerms of payment" + "\ufffd" * 50 + "4",
        "ALL RIGHTS RESERVED. SEE WKH-200 AND DQG-7 FOR THE TERMS.",
        "Годовой отчёт. वार्षिक रिपोर्ट. รายงานประจำปี",
    ],
)
def test_sound_text_is_kept(text):
    assert clean(text) == text.strip()


@pytest.mark.parametrize(
    "text",
    [
        shifted("Notice of renewal, due in May"),
        " ".join(map(shifted, ["the", "terms", "and", "conditions", "for", "shipping"])),
        "(cid:12)(cid:40)(cid:7) (cid:33)(cid:9)(cid:12)",
        "\uf041\uf06e\uf06e\uf075 \uf072\uf065\uf070",
        "\ufffd" * 40,
    ],
)
def test_glyph_numbers_are_recognised(text):
    assert is_garbled(text)
