"""How often the check passes an altered answer, and how often it doubts a sound one.

Each answer is made of lines from the corpus's pages, as a paragraph, a list or a table, in any style of mark. What
is true of a page is worked out here, on bare digits and names, and not by the package's own matching.
"""

import argparse
import calendar
import gzip
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from benchmarks.citations import FIGURE, has_digits
from colpali_rag import Page
from colpali_rag.answer.checking.citations import check_answer

MONTHS = calendar.month_name[1:]
DATE = re.compile(rf"\b({'|'.join(MONTHS)}) (\d\d?), (\d{{4}})\b")
MARKS = ["[{}]", "[{}]", "[^{}]", "[Source {}]", "\u3010{}\u2020file\u3011", "[{}, p. 1]", "(Source {})", "[[{}]]"]


Shape = Callable[[list[str], str], str]


def _table(lines: list[str], last: str = "") -> str:
    rows = "\n".join(f"| {number} | {line}" + " |" * (number < len(lines)) for number, line in enumerate(lines, 1))
    return f"| No. | Finding |\n|---|---|\n{rows} {last} |"


# Each takes the lines that one page gave, and that page's mark.
SHAPES: dict[str, Shape] = {
    "paragraph": lambda lines, mark: f"{'. '.join(lines)} {mark}.",
    "sentences": lambda lines, mark: " ".join(f"{line}. {mark}" for line in lines),
    "bullets": lambda lines, mark: "It says:\n\n" + "\n".join(f"- {line}" for line in lines) + f" {mark}",
    "numbered": lambda lines, mark: (
        "\n".join(f"{at}. {line}" for at, line in enumerate(lines, 1)) + f"\n\nSource: {mark}"
    ),
    "lead-in": lambda lines, mark: f"The findings are these {mark}:\n\n" + "\n".join(f"* {line}" for line in lines),
    "table": _table,
    "table, source below": lambda lines, mark: f"{_table(lines)}\n\n**Source:** {mark}",
    "paragraphs, source below": lambda lines, mark: ".\n\n".join(lines) + f".\n\nSources: {mark}",
}


def usable_lines(page: Page) -> list[str]:
    """Those with a figure, that start with a word. Signs that Markdown or a quotation would read are taken out."""
    lines = (re.sub(r"[|*_`\[\]\"\u201c\u201d]", "", line).strip(" .:") for line in page.text.splitlines())
    return [line for line in lines if FIGURE.search(line) and re.match(r"[A-Za-z]{3}", line) and len(line) < 160]


def reworded(line: str, choices: random.Random) -> str:
    """The same facts, as a model might write them."""

    def date(found: re.Match[str]) -> str:
        month, day, year = found.groups()
        iso = f"{year}-{MONTHS.index(month) + 1:02}-{int(day):02}"
        return choices.choice([found[0], f"{day} {month} {year}", f"{month[:3]} {day}, {year}", iso, f"{month} {year}"])

    def figure(found: re.Match[str]) -> str:
        is_an_amount = "," in found[1] or "." in found[1]
        forms = [found[1], f"**{found[1]}**", found[1].replace(",", "")] if is_an_amount else [found[1]]
        return found[0].replace(found[1], choices.choice(forms))

    return DATE.sub(date, FIGURE.sub(figure, line))


def altered(line: str, kind: str, page: Page, choices: random.Random) -> str | None:
    """None if this try would leave it true, as far as digits and names can tell."""
    if kind == "month":
        month = choices.choice(MONTHS)
        found = DATE.search(line)
        if not found or month[:3].lower() in page.text.lower() or re.search(r"\d/\d+/\d", page.text):
            return None
        return line[: found.start(1)] + month + line[found.end(1) :]

    figure = choices.choice(list(FIGURE.finditer(line)))
    at = choices.choice([at for at in range(*figure.span(1)) if line[at].isdigit()])
    changed = line[:at] + choices.choice("123456789") + line[at + 1 :]
    return None if has_digits(page, changed[slice(*figure.span(1))]) else changed


def answer(shown: list[Page], kind: str, choices: random.Random) -> tuple[str, str] | None:
    """An answer from one or two of three pages, and its shape's name. `kind` says what is altered in it."""
    cited = choices.sample(range(3), choices.choice([1, 1, 2]))
    lines = {at: choices.sample(usable_lines(shown[at]), choices.choice([2, 3])) for at in cited}
    labels = {at: at + 1 for at in cited}
    victim = choices.choice(cited)
    place = choices.randrange(len(lines[victim]))
    if kind == "page":
        other = choices.choice([at for at in range(3) if at != victim])
        if all(has_digits(shown[other], figure) for line in lines[victim] for figure in FIGURE.findall(line)):
            return None
        labels[victim] = other + 1
    elif kind != "sound":
        line = altered(lines[victim][place], kind, shown[victim], choices)
        if line is None:
            return None
        lines[victim][place] = line

    # The day of a date must survive the rewording, if it is what was altered.
    written = {at: [line if kind == "figure" else reworded(line, choices) for line in lines[at]] for at in cited}
    name, style = choices.choice(list(SHAPES)), choices.choice(MARKS)
    blocks = [SHAPES[name](written[at], style.format(labels[at])) for at in cited]
    return "\n\nAlso\n\n".join(blocks), name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--answers", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    choices = random.Random(args.seed)

    by_file = defaultdict(list)
    for key, text in json.loads(gzip.decompress((args.corpus / "texts.json.gz").read_bytes())).items():
        name, number = key.split("#")
        if len(usable_lines(page := Page(name, int(number), text=text))) >= 3:
            by_file[name].append(page)

    counts: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    for number in range(args.answers):
        kind = ["sound", "figure", "sound", "month", "sound", "page"][number % 6]
        made = None
        while made is None:
            shown = [choices.choice(by_file[name]) for name in choices.sample(sorted(by_file), 3)]
            made = answer(shown, kind, choices)

        text, shape = made
        citations, unsupported = check_answer(text, shown)
        statuses = {citation.status for citation in citations}
        has_alarm = bool(unsupported or statuses & {"missing", "invalid"}) or not citations
        counts[kind] += 1
        if has_alarm if kind == "sound" else statuses <= {"found"}:
            wrong[kind] += 1
            print(f"{kind}, {shape}, {[page.id for page in shown]}: {unsupported} {text!r}")

    print(f"Sound answers with an alarm: {wrong['sound']} of {counts['sound']}")
    for kind in ("figure", "month", "page"):
        print(f"With a {kind} altered, and wholly found: {wrong[kind]} of {counts[kind]}")


if __name__ == "__main__":
    main()
