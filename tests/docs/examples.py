"""Find the examples in the manual and the docstrings, run them, and compare what they print with their comments."""

import ast
import inspect
import io
import itertools
import re
import sys
import textwrap
from collections import defaultdict

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(code) for _, code in found]


def docstring_examples():
    """The code of each example, by where it is."""
    examples = {}
    for path in sorted([*ROOT.glob("shared/**/*.py"), *ROOT.glob("integrations/**/*.py")]):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts[1:])
        for name, docstring in _docstrings(ast.parse(path.read_text(encoding="utf-8")), module):
            for number, code in enumerate(blocks(docstring, "python"), 1):
                examples[f"{name}-{number}"] = code
    return examples


def _docstrings(node, name):
    yield name, ast.get_docstring(node) or ""
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _docstrings(child, f"{name}.{child.name}")


def shown_output(code):
    """For the first line of each `print` statement, the comment lines directly after it."""
    lines = [line.strip() for line in code.splitlines()]
    shown = {}
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Expr) and ast.unparse(node).startswith("print("):
            comments = itertools.takewhile(lambda line: line.startswith("#"), lines[node.end_lineno :])
            shown[node.lineno] = "\n".join(line[1:].removeprefix(" ") for line in comments)
    return shown


def matches(shown, printed):
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    printed = "\n".join(line.rstrip() for line in printed.strip().splitlines())
    return bool(printed) and re.fullmatch(pattern, printed, re.DOTALL) is not None


async def run(code, names):
    """Returns what each line printed."""
    printed = defaultdict(io.StringIO)

    def record(*values, **options):
        print(*values, **options, file=printed[sys._getframe(1).f_lineno])

    names["print"] = record
    result = eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        await result
    return {line: text.getvalue() for line, text in printed.items()}


def differences(code, printed):
    lines = code.splitlines()
    return [
        f"{lines[line - 1].strip()}\n  shows:  {shown}\n  prints: {printed.get(line, '')}"
        for line, shown in shown_output(code).items()
        if shown and not matches(shown, printed.get(line, ""))
    ]
