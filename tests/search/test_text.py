import io
import zlib

import pytest
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfgen.canvas import Canvas

from colpali_rag.store.bm25 import page_words
from tests.support import DATA
from tests.support.colours import vectors

pytestmark = pytest.mark.slow

FILES = {
    "numbers": {"48213": 3, "invoice 48213": 3, "1,234.50": 3, "1234.50": 3, "1.234,50": 3, "AB-1234": 3, "ab1234": 3},
    "form": {"Fernleigh": 2, "Marchbank": 1},
    "japanese": {"倉庫": 2, "在庫": 2, "有効期間": 3},
    "korean": {"매출": 2, "재고": 3},
    "arabic-browser": {"تقرير": 2, "للشركة": 2},
    "mixed-directions": {"إصلاحات": 1, "الأسبوع": 1, "מכירות": 1},
    "ocr-spaces": {"システム": 2},
    "hyphen": {"solar": 2, "solar-powered": 2, "maintenance": 2},
    "hyphen-browser": {"maintenance": 2, "refrigeration": 2},
    "tex-accents": {"société": 2, "procédé": 2, "societe": 2},
    "trademark": {"Brightvane": 2, "Torqline": 2},
    "cropbox": {"orchard": 2, "harbour": 1},
}
# A second file for each kind of trouble: a page's font, its lines, and the queries that only it may win.
DRAWN = [
    (
        "Helvetica",
        ["Receipt 90417 for QT-5580", "Paid 7,020.15 GBP"],
        ["90417", "receipt 90417", "7,020.15", "QT-5580"],
    ),
    ("Helvetica", ["Receipt 90418 for QT-5581", "Paid 7,020.51 GBP"], ["90418", "7020.51", "qt5581"]),
    ("HeiseiMin-W3", ["来月の会議で予算案を審議します。"], ["会議", "予算案"]),
    ("HYSMyeongJo-Medium", ["새로운 공장은 부산에 있습니다."], ["공장", "부산"]),
    ("HeiseiMin-W3", ["古い プ リ ン タ を 交 換 し た"], ["プリンタ", "交換"]),
    (
        "Helvetica",
        ["The mill has a water-", "cooled bearing and a lubri-", "cant tank."],
        ["water-cooled", "cooled", "lubricant"],
    ),
    ("HeiseiMin-W3", ["Yearly cali\u2010", "bration of the thermo\u2010", "meter"], ["calibration", "thermometer"]),
    ("Helvetica", ["La r\xb4eunion de Z\xa8urich, deuxi`eme ann\xb4ee"], ["réunion", "Zürich", "deuxième"]),
    ("Helvetica", ["Seal the Dravolux™ lid with Fennigrip® tape."], ["Dravolux", "Fennigrip"]),
]
# Text that no reader has cleaned, and the queries that must put it alone in first place.
TEXTS = {
    "Order 0077120 of 05.03.2024": ["77120", "2024-03-05", "5 March 2024", "March 5, 2024", "2024年3月5日"],
    "Order 77121 of 03.05.2024": ["77121", "2024-05-03"],
    "Valve XK-44/7, call 555-010-4477": ["XK-44/7", "xk44-7", "5550104477"],
    "Valve XK-7/44": ["XK-7/44"],
    "Summe 98\u202f765,40 EUR": ["98,765.40", "98765.4", "98 765,40"],
    "Sum USD98,765.41": ["98765.41"],
    "\uff16\uff10\uff12\uff19 ٨٨٣٤": ["6029", "8834"],
    "本公司的年度报\n告已经发布": ["报告", "年度报告", "司"],
    "黒い猫がいる": ["猫", "猫はどこ"],
    "请 核 对 发 票 号 码": ["发票"],
    "계약서를 보냈습니다": ["계약서", "계약서는"],
    "รายงานประจำปีของบริษัท": ["บริษัท"],
    "वार्षिक रिपोर्ट": ["रिपोर्ट"],
    "مُحَمَّد \ufe8d\ufedf\ufeb4\ufefc\ufee1 ةروتاف": ["محمد", "السلام", "فاتورة"],
    "שָׁלוֹם": ["שלום"],
    "a wind-\ndriven com\xad\npressor and gear\u2010\nbox": ["wind", "wind-driven", "compressor", "gearbox"],
    "Herr M\xa8uller is e\ufb03cient": ["Müller", "efficient"],
    "Quillon℠ and Zephra™, as in note 5512\xb9": ["Quillon", "Zephra", "5512"],
}


def drawn():
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (400, 400))
    for font, lines, _ in DRAWN:
        if font != "Helvetica":
            registerFont(UnicodeCIDFont(font))
        canvas.setFont(font, 12)
        for at, line in enumerate(lines):
            canvas.drawString(20, 300 - 14 * at, line)
        canvas.showPage()
    canvas.acroForm.textfield(name="tenant", value="Imogen Thistlewood", x=20, y=300)
    canvas.drawString(420, 300, "Thistlewood Dravolux offcut")  # Beyond the page's edge.
    canvas.showPage()
    canvas.save()
    return buffer.getvalue()


@pytest.fixture(scope="module")
def archive(open_for_module):
    index = open_for_module(image_size=64)
    for name in FILES:
        index.add(DATA / "cases" / f"{name}.pdf", metadata={"case": name}).raise_for_failures()
    index.add(drawn(), name="drawn.pdf", metadata={"case": "drawn"}).raise_for_failures()
    index.add_vectors("texts", [vectors(1)] * len(TEXTS), texts=list(TEXTS), metadata={"case": "texts"})
    return index


def best(index, case, query):
    hits = index.search(query, mode="text", where={"case": case})
    return [hit.page.number for hit in hits if hit.score > 0.99 * hits[0].score]


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_found_by_what_it_shows(archive, name):
    assert {query: best(archive, name, query) for query in FILES[name]} == {
        query: [number] for query, number in FILES[name].items()
    }


@pytest.mark.parametrize(("number", "queries"), [(number, page[2]) for number, page in enumerate(DRAWN, 1)])
def test_a_drawn_page_is_found_by_what_it_shows(archive, number, queries):
    assert {query: best(archive, "drawn", query) for query in queries} == {query: [number] for query in queries}


def test_a_field_is_found_and_text_beyond_the_edge_is_not(archive):
    assert best(archive, "drawn", "Imogen") == [len(DRAWN) + 1]
    assert best(archive, "drawn", "offcut") == []


@pytest.mark.parametrize(("number", "queries"), list(enumerate(TEXTS.values(), 1)))
def test_given_text_is_found_however_it_is_typed(archive, number, queries):
    assert {query: best(archive, "texts", query) for query in queries} == {query: [number] for query in queries}


def test_a_code_is_not_matched_by_one_letter(index):
    index.add_vectors("a", [vectors(1)] * 2, texts=["Gate B4", "Gate B7"])
    assert [hit.page.number for hit in index.search("B7", mode="text")] == [2]


def test_a_stored_garbled_layer_ranks_like_a_scan(index):
    garbled = "%RLOHUZDUUDQW\\WHUPV\x1dSDUWVDQGODERXU\x0fILYH\\HDUV\x11"
    texts = [garbled, "The warranty on office chairs is kept here.", "The canteen opens at noon every day."]
    pages = [vectors(7), vectors(7)[1:], vectors(8)]
    index.add_vectors("a", pages, texts=texts)
    assert [hit.page.number for hit in index.search("warranty 7", mode="hybrid")] == [1, 2, 3]


def test_word_weights_are_part_of_the_format():
    """`verify` computes them again, in any process and on any machine."""
    words = page_words("\n".join(TEXTS))
    assert words.indices == sorted(set(words.indices))
    assert zlib.crc32(repr((words.indices, [round(weight, 3) for weight in words.weights])).encode()) == 983673310
