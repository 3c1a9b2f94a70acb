"""Lay a workbook out so that its pages show all that its window would, each value with its row's name and heading."""

import copy
import itertools
import math
import unicodedata

from lxml import etree

from colpali_rag.reading.office.opendocument import child, named, points, set_all
from colpali_rag.reading.office.package import Element, Package
from colpali_rag.reading.office.sheet_grid import Cell, Grid, Styles, Track

# In points. Paper grows from A4 to the long edge of A3, on which ordinary type is still legible at 1,536 pixels.
_A4 = (595, 842)
_LONGEST_EDGE = 1190
_MARGIN = 28
_HEADER_AND_FOOTER = 90
_WIDEST_TEXT = 340
_PADDING = 8
_LINE_SPACING = 1.3
# A heading is looked for among this many of the first rows that have something in them.
_TOP_ROWS = 12
_TOO_TALL = "A cell of the sheet {!r} holds more text than fits on a page, and its end is cut off. Split that cell."


def lay_out(package: Package) -> list[str]:
    """Returns warnings."""
    warnings = []
    with package.editing("content.xml") as content, package.editing("styles.xml") as shared:
        styles = Styles(content, shared)
        for number, table in enumerate(content.findall(f"*/*/{named('table:table')}")):
            style = table.get(named("table:style-name"), "")
            if styles.value(style, "table:display") == "false":
                continue
            set_all(table, {"table:print-ranges": None, "table:print": None})
            grid = Grid(table, styles)
            _widen_columns(grid)
            _heighten_rows(grid)
            _repeat(grid.rows, _heading_rows(grid), "table:table-header-rows")
            _repeat(grid.columns, _name_columns(grid), "table:table-header-columns")
            _give_paper(grid, shared, f"sheet{number}")
            if any(row.size > _LONGEST_EDGE - 2 * _MARGIN - _HEADER_AND_FOOTER for row in grid.rows):
                warnings.append(_TOO_TALL.format(table.get(named("table:name"))))
    return warnings


def _widen_columns(grid: Grid) -> None:
    """A number must fit its column. Text may run over empty cells, and is wrapped if it is long."""
    for row in grid.rows:
        for at, cell in enumerate(row.cells):
            if _is_wrapped(grid, cell) or grid.styles.value(cell.style, "style:rotation-angle") not in ("", "0"):
                continue
            needed = max(_text_width(grid, cell, line) for line in cell.lines)
            own = grid.width(cell.column, cell.column + cell.across)
            room = own
            starts_left = grid.styles.value(cell.style, "fo:text-align") in ("", "start")
            if cell.is_text and cell.across == 1 and starts_left and needed > own:
                room = _room_to_the_right(grid, cell, row.cells[at + 1 : at + 2])
            if needed <= room:
                continue

            if cell.is_text and needed > _WIDEST_TEXT:
                needed, room = _WIDEST_TEXT, own
                style = grid.styles.variant(cell.style, "table-cell", {"fo:wrap-option": "wrap"})
                row.cells[at] = cell._replace(style=style)
                set_all(cell.element, {"table:style-name": style})
            if grid.columns[cell.column].size:
                grid.columns[cell.column].size += max(needed - room, 0)

    for column in grid.columns:
        if column.size:
            grid.restyle(column, "table-column", {"style:column-width": f"{column.size}pt", "fo:break-before": None})


def _room_to_the_right(grid: Grid, cell: Cell, following: list[Cell]) -> float:
    if following:
        return grid.width(cell.column, following[0].column)
    to_the_edge = _A4[1] - 2 * _MARGIN - grid.width(0, cell.column)
    return max(grid.width(cell.column, len(grid.columns)), to_the_edge)


def _heighten_rows(grid: Grid) -> None:
    for at, row in enumerate(grid.rows):
        lacking = 0.0
        for cell in row.cells:
            lines = len(cell.lines)
            if _is_wrapped(grid, cell):
                width = max(grid.width(cell.column, cell.column + cell.across), _PADDING)
                lines = sum(math.ceil(_text_width(grid, cell, line) / width) for line in cell.lines)
            room = sum(each.size for each in grid.rows[at : at + cell.down])
            if lines > 1:
                lacking = max(lacking, lines * _font_size(grid, cell) * _LINE_SPACING - room)

        if lacking:
            row.size += math.ceil(lacking)
            height = f"{row.size}pt"
            grid.restyle(row, "table-row", {"style:row-height": height, "style:use-optimal-row-height": "false"})


def _is_wrapped(grid: Grid, cell: Cell) -> bool:
    return cell.is_text and grid.styles.value(cell.style, "fo:wrap-option") == "wrap"


def _font_size(grid: Grid, cell: Cell) -> float:
    return points(grid.styles.value(cell.style, "fo:font-size")) or 11


def _text_width(grid: Grid, cell: Cell, text: str) -> float:
    """On the generous side, since a wide font may stand in for the author's."""
    ems = sum(map(_ems, text))
    if grid.styles.value(cell.style, "fo:font-weight") == "bold":
        ems *= 1.12
    indent = points(grid.styles.value(cell.style, "fo:margin-left"))
    return ems * _font_size(grid, cell) + indent + _PADDING


def _ems(letter: str) -> float:
    if letter in " .,:;'ijlftr/-()":
        return 0.4
    if letter in "mwMW%@" or unicodedata.east_asian_width(letter) in "WF":
        return 1
    return 0.75 if letter.isupper() else 0.64


def _heading_rows(grid: Grid) -> range:
    """The first row that is about as full as any, with the merged headings above it."""
    top = [at for at, row in enumerate(grid.rows) if row.cells][:_TOP_ROWS]
    if not top:
        return range(0)
    most = max(len(grid.rows[at].cells) for at in top)
    first = last = next(at for at in top if len(grid.rows[at].cells) >= 0.7 * most)
    if most < 2 or not _could_head(grid.rows[last]):
        return range(0)

    # Above another table, the first one's heading would mislead.
    for above, row in itertools.pairwise(grid.rows[last + 1 :]):
        if len(above.cells) <= 1 < len(row.cells) and all(cell.is_text for cell in row.cells):
            return range(0)
    while first and any(cell.across > 1 for cell in grid.rows[first - 1].cells) and last - first < 3:
        first -= 1
    return range(first, last + 1)


def _could_head(row: Track) -> bool:
    """Years and dates head columns too, where they stand in order."""
    values = [cell.element.get(named("office:value")) for cell in row.cells if not cell.is_text]
    numbers = [float(value) for value in values if value]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    return row.count == 1 and (not numbers or steps in ({1}, {-1}))


def _name_columns(grid: Grid) -> range:
    """The first column, and those after it up to the first that holds mostly text."""
    cells = [cell for row in grid.rows[:200] if len(row.cells) > 1 for cell in row.cells]
    first = min((cell.column for cell in cells), default=0)
    for last in range(first, first + 3):
        kinds = [cell.is_text for cell in cells if cell.column == last]
        if sum(kinds) > len(kinds) / 2 and grid.width(first, last + 1) < _LONGEST_EDGE / 2:
            return range(first, last + 1)
    return range(first, first + 1)


def _repeat(tracks: list[Track], guessed: range, wrapper: str) -> None:
    """The author's own choice comes first."""
    chosen = [track for track in tracks if track.is_title] or tracks[guessed.start : guessed.stop]
    if chosen:
        titles = etree.Element(named(wrapper))
        chosen[0].element.addprevious(titles)
        titles.extend([track.element for track in chosen])


def _give_paper(grid: Grid, shared: Element, name: str) -> None:
    reaches = [grid.width(0, column) + reach for column, reach in grid.drawings]
    width = max([grid.width(0, len(grid.columns)), *reaches]) + 2 * _MARGIN
    extra = 2 * _MARGIN + _HEADER_AND_FOOTER
    whole = sum(row.size * row.count for row in grid.rows) + extra
    height = whole if whole <= _LONGEST_EDGE else max(row.size for row in grid.rows) + extra
    paper = [min(max(needed, least), _LONGEST_EDGE) for needed, least in zip((width, height), _A4, strict=True)]

    layout = etree.SubElement(child(shared, "office:automatic-styles"), named("style:page-layout"))
    properties: dict[str, str | None] = {
        "fo:page-width": f"{paper[0]}pt",
        "fo:page-height": f"{paper[1]}pt",
        "style:print-orientation": "landscape" if paper[0] > paper[1] else "portrait",
        "style:print": "charts drawings objects zero-values",
        # What is a little too wide is shrunk, rather than split.
        "style:scale-to-X": "1" if width < 1.2 * _LONGEST_EDGE else None,
        **{f"fo:margin-{side}": f"{_MARGIN}pt" for side in ("top", "bottom", "left", "right")},
    }
    set_all(child(set_all(layout, {"style:name": name}), "style:page-layout-properties"), properties)
    for part in ("header", "footer"):
        spacing = child(child(layout, f"style:{part}-style"), "style:header-footer-properties")
        set_all(spacing, {"fo:min-height": "24pt"})
    _give_master_page(grid, shared, name)


def _give_master_page(grid: Grid, shared: Element, name: str) -> None:
    """It keeps the author's header and footer. With no header, the sheet's name stands there, as it does on its tab."""
    style = grid.styles.add_copy(grid.table.get(named("table:style-name"), ""), "table")
    masters = child(shared, "office:master-styles")
    old = [each for each in masters if each.get(named("style:name")) == style.get(named("style:master-page-name"))]
    master = copy.deepcopy(old[0]) if old else etree.Element(named("style:master-page"))
    masters.append(set_all(master, {"style:name": name, "style:display-name": None, "style:page-layout-name": name}))
    set_all(style, {"style:master-page-name": name})
    set_all(grid.table, {"table:style-name": style.get(named("style:name"))})

    header = child(master, "style:header")
    if header.get(named("style:display")) == "false" or not len(header):
        header.clear()
        child(header, "text:p").text = grid.table.get(named("table:name"))
