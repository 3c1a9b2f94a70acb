import pytest

from colpali_rag import Page, ask, check_citations
from tests.support import DOOR

LEDGER = Page(
    "/books/ledger-2019.pdf",
    7,
    text="Freight 7,412.80 and fuel EUR1.234,50\nCrew 120 450 on 2024-03-05, ratio .75, rent 42,000\u00b9\n"
    "The harbour\u2019s new sea-wall was \ufb01nished early. From 10 to 20 ships; Port 9\u202f876; 売上高は5億円",
)
OTHER = Page("other.pdf", 1, text="Total 99")
SCAN = Page("scan.pdf", 1)


def statuses(text, pages=(LEDGER, OTHER, SCAN)):
    return " ".join(citation.status for citation in check_citations(text, pages))


@pytest.mark.parametrize(
    "claim",
    [
        *(
            "7,412.80",
            "7412.8",
            "7.412,80",
            "7 412,80",
            "7'412.80",
            "$7,412.80",
            "**1,234.50**",
            "\u0667\u0664\u0661\u0662.\u0668",
        ),
        *("120", "450", "120,450", "0.75", "42000", "9876", "5 March 2024", "05.03.2024", "10\u201320", "5億"),
        *('"the harbour\'s new seawall was finished"', "\u201cThe harbour\u2019s \u2026 early\u201d", "「売上高」"),
        *("7,412.80 on page 7 of ledger-2019.pdf", "approx. 450, vs. 120"),
    ],
)
def test_what_is_printed_is_found(claim):
    assert statuses(f"It says {claim} [1].") == "found"


@pytest.mark.parametrize(
    "claim",
    [
        *("412", "412.80", "7,412", "80", "741280", "7,412.81", "74,128.0", "234", "42", "420001", "876", "75", "7.5"),
        *("2024-03-20", "120 and 451", '"new sea-wall was finished late"', '"arbour"', '"412"', "'fuel was cheap'"),
    ],
)
def test_what_is_not_is_missing(claim):
    assert statuses(f"It says {claim} [1].") == "missing"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Crew 120 of 99 [1][2].", "found found"),
        ("Crew 120 of 99 [1, 2].", "found found"),
        ("Crew 120 of 99 [1-2].", "found found"),
        ("Crew 120 of 99 [1]. Total 99 [2].", "missing found"),
        ("Crew 120. [1] Total 99.[2] Rent 5 [2]", "found found missing"),
        ("There were 77. [1] says 120.", "missing"),
        ("There were 77.\n\n[1] says 120.", "found"),
        ("Crew was 121.\n\nSource: [1]", "missing"),
        ("It was 121 in the U.S. Navy [1].", "missing"),
        ('It says "Early. From 11 to 20" [1].', "missing"),
        ("8. Crew 120 [1]\n- Total 99 [2]\n| Crew | 121 | [1] |", "found found missing"),
        ("It's the harbour's and the ships' wall [1].", "unchecked"),
        ("Code 7391 [3]. Crew 121 [1][3]. Crew 120 [1][3].", "unchecked unchecked unchecked found unchecked"),
        ("Crew 120 [4]. Crew 120 [0][1].", "invalid invalid found"),
        ("Use `rows[1]`, with no citation.", ""),
    ],
)
def test_sentences_and_marks(text, expected):
    assert statuses(text) == expected


def test_a_citation_says_what_and_where():
    text = "Hello. Freight and fuel came to 8,647.30, of which 7,412.80 was freight [2]."
    (citation,) = check_citations(text, ["A passage.", LEDGER])
    assert (citation.page, citation.claim, citation.missing) == (LEDGER, text, ["8,647.30"])
    assert text[slice(*citation.span)] == "[2]" and statuses("It is 5 [1].", ["5 ships"]) == "found"


@pytest.mark.slow
def test_ask_marks_a_figure_and_shows_a_scan_by_its_heat(sample, llm):
    scan = ask(sample, DOOR, base_url=llm.url, model="vlm", k=1).citations[0]
    assert scan.status == "unchecked" and 1 <= len(scan.boxes) <= 3
    llm.script = ["North made 42 [1]."]
    (found,) = ask(sample, "revenue by region", base_url=llm.url, model="vlm", k=1).citations
    assert found.status == "found" and found.boxes == found.page.find("42") != []


def test_the_keys_of_an_answer_written_as_data_are_no_quotations():
    page = Page("sales.pdf", 1, text="Sales by quarter Q1 120.5 Q2 134.8")
    answer = "{'header': ['Sales by quarter'], 'rows': [['Q1', '120.5'], ['Q2', '143.8']], \"unit\": 'Q2'} [1]"
    (citation,) = check_citations(answer, [page])
    assert citation.missing == ["143.8"]
