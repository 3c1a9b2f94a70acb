import pytest

from colpali_rag import InputError
from colpali_rag.evaluation.questions import Label, _json_rows, read_questions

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
        ('[\n{"question": "a",\n"file": "b", "page": 1},\n\n{"question": "a"}]', "line 5 has no file or page"),
        pytest.param('{"question": ' + "[" * 100_000, "line 1 is not a JSON object", id="deep nesting"),
        pytest.param("question,file,page\nWho?,b.pdf," + "9" * 5000, "one whole number", id="endless page"),
        ("question,file,page\r\rWho?,b.pdf,1\r\r\nWho?,,1", "line 4 has no file"),
        ("", "no header row"),
        ("q\0u\0", "not text in a known encoding"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, message, tmp_path):
    (tmp_path / "q").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "q")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_one_unusual_letter_in_a_short_file_is_read_rightly(mark, encoding, tmp_path, caplog):
    letters = "".join(bytes(range(128, 256)).decode("cp1252", errors="ignore").split())
    for letter in letters:
        (tmp_path / "q").write_bytes(f"{mark}question,file,page\n{letter}5,a,1".encode(encoding))
        assert read_questions(tmp_path / "q") == [Label(f"{letter}5", "a", 1)]
    assert caplog.text.count("read as Windows-1252") == (len(letters) if encoding == "cp1252" else 0)


def test_a_damaged_file_is_never_read_in_silence(tmp_path, caplog):
    (tmp_path / "q").write_bytes(b"\xef\xbb\xbfquestion,file,page\nWh\x81?,a,1")
    assert read_questions(tmp_path / "q")[0].file == "a"
    assert "save it as UTF-8" in caplog.text


def test_numbering_json_lines_passes_over_the_text_once(tmp_path):
    class Watched(str):
        scanned = 0

        def count(self, part, start, end):
            self.scanned += end - start
            return super().count(part, start, end)

    text = Watched('{"question": "a", "file": "b", "page": 1}\n' * 100)
    assert [line for line, _ in _json_rows(text, tmp_path)] == list(range(1, 101))
    assert text.scanned <= len(text)
