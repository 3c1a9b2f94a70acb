"""Answers as models write them: paragraphs, lists and tables, with marks in many styles."""

import pytest

from colpali_rag import Page, check_citations
from colpali_rag.answer.checking.citations import check_answer

FLEET = Page("fleet.pdf", 6, text="Fleet list 2024. Petrel 640 seats, Aurora 820, Skua 310. Turnover 42 million")
STAFF = Page("staff.pdf", 2, text="In 2024 we had 9,120 staff at twelve ports.")
SCAN = Page("scan.pdf", 1)
SHAPES = [
    "Petrel has {} seats. Aurora has 820. Skua has 310 [1].",
    "Petrel has {} seats,\nand Aurora 820. [1]",
    "The fleet:\n\n- Petrel: {}\n- Aurora: 820\n- Skua: 310 [1]",
    "Petrel has {} seats, and the others:\n\n* Aurora 820\n\n* Skua 310 [1]",
    "1. Petrel\n   - {} seats\n2. Aurora\n   - 820 seats [1]",
    "\u2022 Petrel {}\n\n\u2022 Aurora 820 [1]",
    "**7.** Petrel {}\n**8.** Aurora 820\nSource: [1]",
    "| # | Ship | Seats |\n|---|---|---|\n| 1 | Petrel | {} |\n| 2 | Aurora | 820 |\n\n*Source: [1]*",
    "| Ship | Seats |\r\n|---|---|\r\n| Petrel | {} |\r\n| Aurora | 820 [1] |",
    "| Ship | Seats [1] |\n|---|---|\n| Petrel | {} |\n| Aurora | 820 |",
    "In 2024 the seats were as follows [1]:\n\n- Petrel {}\n- Aurora 820",
    "## Seats\n\nPetrel has {}.\n\nAurora has 820.\n\n**Sources:**\n- [1] fleet.pdf, page 6",
    "Petrel has {} seats[^1].\n\n[^1]: fleet.pdf, p. 6",
    "> Petrel {}\n> Aurora 820\n\n---\n\n(Source: [1])",
    "According to [1], Petrel has {} seats.",
    "```\nPetrel {}\n```\n\n[1]",
]


def statuses(text, pages=(FLEET, STAFF, SCAN)):
    return " ".join(citation.status for citation in check_citations(text, pages))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_mark_answers_for_all_that_it_covers(shape):
    sound, invented = (check_answer(shape.format(figure), [FLEET, STAFF]) for figure in ("640", "645"))
    assert {each.status for each in sound.citations} == {"found"} and sound.unsupported == []
    assert {each.status for each in invented.citations} == {"missing"} and invented.unsupported == ["645"]


@pytest.mark.parametrize(
    "mark",
    [
        *("[^1]", "[Source 1]", "[source: 1]", "[Doc 1]", "[[1]]", "[#1]", "[cite: 1]", "\\[1\\]", "(Source 1)"),
        *("\u30101\u2020fleet.pdf\u3011", "\uff3b1\uff3d", "[1, p. 6]", "[1: fleet.pdf]", "[1, fleet.pdf, page 6]"),
        *("<sup>1</sup>", "\u00b9", "[1](https://example.test/77)", "[page 6]"),
    ],
)
def test_the_ways_to_write_a_mark(mark):
    text = f"Petrel has 645 seats{mark}."
    (citation,) = check_citations(text, [FLEET, STAFF])
    assert (citation.number, citation.missing, text[slice(*citation.span)]) == (1, ["645"], mark)
    assert statuses(text.replace("645", "640")) == "found"


@pytest.mark.parametrize(
    "text",
    ["[2004]", "[13, 42]", "[1990-1995]", "arr[0]", "arr[1]", "x[2]", "grid[0][1]", "in [0, 1]", "5 m\u00b2", "[sic]"],
)
def test_other_brackets_are_no_citation(text):
    assert statuses(f"It has {text} in it.") == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("There were 9,120 staff [1][2].", "unchecked found"),
        ("In 2024 there were 9,120 staff [1, 2].", "unchecked found"),
        ("Petrel has 640 seats [1] and there are 9,120 staff [2].", "found found"),
        ("Petrel has 640 seats [2] and there are 9,120 staff [1].", "missing missing"),
        ("By [1] Petrel has 640 seats, and by [2] there are 9,120 staff.", "found found"),
        ("- Petrel 640 [1]\n- Staff 9,120\n- Ports 12 [2]", "found found"),
        ("Petrel 640.\nSource: [1]\n\nStaff 9,120.\nSource: [2]", "found found"),
        ("Petrel 640 [1]. Staff 9,120 [2].\n\nSources: [1], [2]", "found found found found"),
        ("Turnover was 42 billion [1]. It was 42,000,000 [1].", "missing found"),
        ("Petrel has 640 seats, on page 9 [1].", "missing"),
    ],
)
def test_which_page_answers_for_what(text, expected):
    assert statuses(text) == expected


@pytest.mark.parametrize(
    ("printed", "sound", "wrong"),
    [
        ("2027-04-11", ["11 April 2027", "Apr. 11, 2027", "April 2027", "in April"], ["4 November 2027", "in May"]),
        (
            "28/10/21",
            ["28 October 2021", "2021-10-28", "2021", "the 28th"],
            ["28 September 2021", "2028", "10 boilers"],
        ),
        ("04/11/2027 and 25/11/2027", ["4 November 2027"], ["11 April 2027"]),
        ("11. M\u00e4rz 2024", ["March 11, 2024", "11.03.2024", "11 mars 2024"], ["11. Mai 2024"]),
        ("2024\u5e743\u670811\u65e5", ["11 March 2024"], ["3 November 2024"]),
        ("5-Jan-23", ["January 5th, 2023", "FY23"], ["June 5, 2023"]),
        ("June 30, 2023 2022", ["30 June 2022", "June 30, 2023 and 2022"], ["July 30, 2022", "June 30, 2021"]),
        ("Calendar 2025\nMarch 3: fair\nMay 9: race", ["3 March 2025"], ["9 March 2025", "May 3"]),
        ("the second quarter, 3 shops", ["Q2", "the 2nd quarter"], ["Q3", "the third quarter"]),
        ("3 out of 10", ["3 out of 10"], ["3 October"]),
    ],
)
def test_dates_are_compared_as_dates(printed, sound, wrong):
    assert {each: statuses(f"It was {each} [1].", [printed]) for each in sound + wrong} == {
        **dict.fromkeys(sound, "found"),
        **dict.fromkeys(wrong, "missing"),
    }


def test_unsupported_covers_what_has_no_mark():
    text = 'Petrel has 640 seats [1]. It cost 77, and is "the best". There are 9,120 staff.\n\nIn 2031, Skua 310 [2].'
    assert check_answer(text, [FLEET, STAFF], "What of 2031?").unsupported == ["the best", "77", "310"]


def test_what_is_cited_to_a_scan_cannot_be_called_unsupported():
    assert check_answer("The code is 7391 [2].\n\nIt cost 77.", [FLEET, SCAN]).unsupported == ["77"]
