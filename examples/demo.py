"""Index the sample report with the demo model, and find the page that answers each of a few questions."""

import sys
from pathlib import Path

from colpali_rag import ColPaliRagError, PageIndex

HERE = Path(__file__).parent
QUESTIONS = {
    "What was the revenue by region?": (2, "a bar chart"),
    "Which vessel runs on hydrogen fuel?": (3, "a table"),
    "What is the warehouse door code?": (4, "a scan with no text layer"),
}


def main(folder: Path) -> int:
    print("This uses tiny-colsmol, a small demo model that only matches English words on the page.")
    print("Its first run downloads a 500 MB base model. Do not use it for real work.\n")
    wrong = 0
    with PageIndex(folder, model=HERE / "tiny-colsmol", resolution=512) as index:
        model = index.encoder.info
        print(f"It runs on {model.device}, in {model.dtype}.\n")
        index.add(HERE / "sample-report.pdf", root=HERE, progress=True).raise_for_failures()
        for question, (number, what) in QUESTIONS.items():
            hit = index.search(question, k=1, where={"source": "sample-report.pdf"})[0]
            picture = folder / f"page-{hit.page.number}.jpg"
            index.explain(question, hit.page).image().save(picture)
            if hit.page.number == number:
                verdict = what
            else:
                verdict = f"WRONG: it should be page {number}"
                wrong += 1
            print(f"\n{question}\n  page {hit.page.number}, {verdict} (score {hit.score:.2f}); see {picture}")
    command = Path(sys.executable).with_name("colpali-rag")
    command = command.relative_to(Path.cwd()) if command.is_relative_to(Path.cwd()) else command
    print(
        f"\nFor your own PDFs, with a real model:\n  {command} index path/to/pdfs\n  {command} search 'your question'"
    )
    print(
        f"\nTo try this demo in a browser, run this and open http://127.0.0.1:8765\n  {command} serve --index {folder}"
    )
    return wrong


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "demo-index")))
    except ColPaliRagError as error:
        sys.exit(f"Error: {error}")
