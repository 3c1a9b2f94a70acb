"""One sheet of a workbook that LibreOffice has saved as OpenDocument: columns, rows and cells, measured in points."""

import copy
import functools
from dataclasses import dataclass
from typing import NamedTuple

from lxml import etree

from colpali_rag.reading.office.opendocument import child, named, points, set_all
from colpali_rag.reading.office.package import Element, remove

_GROUPS = ["table-columns", "table-column-group", "table-rows", "table-row-group"]
_STYLE = named("table:style-name")


class Styles:
    """The styles of a workbook. Those in `content` belong to its cells, and the others are shared by name."""

    def __init__(self, content: Element, shared: Element) -> None:
        self._own = child(content, "office:automatic-styles")
        found = (style for root in (shared, content) for style in root.iter(named("style:style")))
        self._by_name = {style.get(named("style:name"), ""): style for style in found}
        self._variants: dict[tuple[str, str], str] = {}
        self.value = functools.cache(self._value)

    def _value(self, name: str, key: str) -> str:
        """A property of a style, or of the nearest one that it inherits from."""
        style = self._by_name.get(name)
        if style is None:
            return ""
        own = next(filter(None, (properties.get(named(key)) for properties in style)), "")
        return own or self.value(style.get(named("style:parent-style-name"), ""), key)

    def variant(self, name: str, family: str, properties: dict[str, str | None]) -> str:
        """The name of a style that differs from this one in these properties."""
        key = (name, f"{family}{properties}")
        if key not in self._variants:
            style = self.add_copy(name, family)
            set_all(child(style, f"style:{family}-properties"), properties)
            self._variants[key] = style.get(named("style:name"), "")
        return self._variants[key]

    def add_copy(self, name: str, family: str) -> Element:
        style = self._by_name.get(name)
        if style is not None and style.getparent() is self._own:
            style = copy.deepcopy(style)
        else:
            style = set_all(etree.Element(named("style:style")), {"style:parent-style-name": name or None})
        new_name = f"copy{len(self._by_name)}"
        self._by_name[new_name] = set_all(style, {"style:name": new_name, "style:family": family})
        self._own.append(style)
        return style


class Cell(NamedTuple):
    """A visible cell that shows something. `across` and `down` count the columns and rows that are merged in it."""

    element: Element
    column: int
    across: int
    down: int
    lines: list[str]
    is_text: bool
    style: str


@dataclass
class Track:
    """A column, or a run of equal rows. Its size is 0 if it is hidden."""

    element: Element
    size: float
    cells: list[Cell]
    # The author asked for it to be repeated on each page.
    is_title: bool
    count: int = 1


class Grid:
    """A sheet, without its groups of rows and columns. Each column has an element of its own."""

    def __init__(self, table: Element, styles: Styles) -> None:
        self.table = table
        self.styles = styles
        # Each drawing has its column, and how far it reaches from the left of that.
        self.drawings: list[tuple[int, float]] = []
        etree.strip_tags(table, *(named(f"table:{name}") for name in _GROUPS))

        self.columns: list[Track] = []
        runs = [self._track(each, "columns", "style:column-width") for each in self._children("column")]
        self._defaults = [run for run in runs for _ in range(run.count)]
        self.rows = [self._track(each, "rows", "style:row-height") for each in self._children("row")]
        for row in self.rows:
            row.cells = self._cells(row.element) if row.size else []
        while self.rows and not self.rows[-1].cells:
            self.rows.pop()

        ends = [cell.column + cell.across for row in self.rows for cell in row.cells]
        used = max([0, *ends, *(column + 1 for column, _ in self.drawings)])
        for run in runs:
            for _ in range(min(run.count, used - len(self.columns))):
                single = set_all(copy.copy(run.element), {"table:number-columns-repeated": None})
                run.element.addprevious(single)
                self.columns.append(Track(single, run.size, [], run.is_title))
                run.count -= 1
            set_all(run.element, {"table:number-columns-repeated": str(run.count)})
            if not run.count:
                remove(run.element)
        etree.strip_tags(table, named("table:table-header-columns"), named("table:table-header-rows"))

    def width(self, start: int, end: int) -> float:
        return sum(column.size for column in self.columns[start:end])

    def restyle(self, track: Track, family: str, properties: dict[str, str | None]) -> None:
        track.element.set(_STYLE, self.styles.variant(track.element.get(_STYLE, ""), family, properties))

    def _children(self, kind: str) -> list[Element]:
        """Not those of a table within a drawing."""
        titles = named(f"table:table-header-{kind}s")
        nested = (list(each) if each.tag == titles else [each] for each in self.table)
        return [each for group in nested for each in group if each.tag == named(f"table:table-{kind}")]

    def _track(self, element: Element, kind: str, size_key: str) -> Track:
        is_visible = element.get(named("table:visibility"), "visible") == "visible"
        size = points(self.styles.value(element.get(_STYLE, ""), size_key)) if is_visible else 0
        is_title = element.getparent() is not self.table
        return Track(element, size, [], is_title, _number(element, f"table:number-{kind}-repeated"))

    def _cells(self, row: Element) -> list[Cell]:
        cells = []
        end = 0
        for element in row:
            start, end = end, end + _number(element, "table:number-columns-repeated")
            if not len(element):
                continue
            for drawing in element.iterchildren(named("draw:*")):
                reach = points(drawing.get(named("svg:x"))) + points(drawing.get(named("svg:width")))
                self.drawings.append((start, reach))

            lines = [_text_of(paragraph) for paragraph in element.iterchildren(named("text:p"))]
            if element.tag != named("table:table-cell") or not any(lines):
                continue
            across, down = (_number(element, f"table:number-{kind}-spanned") for kind in ("columns", "rows"))
            is_text = element.get(named("office:value-type")) == "string"
            for at, column in enumerate(self._defaults[start:end], start):
                style = element.get(_STYLE) or column.element.get(named("table:default-cell-style-name"), "")
                if column.size or across > 1:
                    cells.append(Cell(element, at, across, down, lines, is_text, style))
        return cells


def _text_of(paragraph: Element) -> str:
    """Repeated spaces, which only take room, come last."""
    spaces = sum(_number(each, "text:c") for each in paragraph.iter(named("text:s")))
    return "".join(map(str, paragraph.itertext())) + " " * spaces


def _number(element: Element, name: str) -> int:
    return int(element.get(named(name), 1))
