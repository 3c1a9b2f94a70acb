import pytest

from colpali_rag import InputError
from colpali_rag.evaluation.questions import Label, read_questions

CLEAN = 'question,file,page\n"Größe, in m²?",Übersicht.pdf,2\nWho?,b.pdf,10\n'
SEMICOLONS = "question;file;page\nGröße, in m²?;Übersicht.pdf;2\nWho?;b.pdf;10\n"
LINES = '{"question": "Größe, in m²?", "file": "Übersicht.pdf", "page": 2}\n'
LINES += '{"Query": "Who?", "file": "b.pdf", "page": "10"}'
TITLED = "My questions;;\n;;\n" + SEMICOLONS.replace("question;file;page", "Question; FILE ;Page No.") + ";;\n\n"
SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons, Windows-1252": SEMICOLONS.encode("cp1252"),
    "tabs, UTF-16": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "title, case, empty rows": TITLED.encode(),
    "other columns": 'page,note,file,question\n2.0,x,Übersicht.pdf,"Größe,\nin m²?"\n10.0,,b.pdf,Who?'.encode(),
    "JSON Lines": f"\n{LINES}\n\n".encode("utf-8-sig"),
    "a JSON array": ("[" + LINES.replace("\n", ",") + "]").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_labels(way, tmp_path):
    (tmp_path / "q").write_bytes(SAVED[way])
    assert read_questions(tmp_path / "q") == [Label("Größe, in m²?", "Übersicht.pdf", 2), Label("Who?", "b.pdf", 10)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Who?,b.pdf,1", "no header row"),
        ("question,file,page", "no questions"),
        ("question,file,page\nWho, then?,b.pdf,1", "line 2 has more cells"),
        ("question,file,page\nWho?,b.pdf,0", "counted from 1"),
        ("question,file,page\nWho?,b.pdf,3-4", "one whole number"),
        ("question,file,page\nWho?,,1", "line 2 has no file"),
        ('question,file,page\n"Who?,b.pdf,1', "stray quote"),
        ("question,file,page,page\nWho?,b.pdf,1,2", "two columns named page"),
        (LINES[:-5], "line 2 is not a JSON object"),
        (f"# Mine\n{LINES}", "line 1 is not a JSON object"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, message, tmp_path):
    (tmp_path / "q").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "q")
