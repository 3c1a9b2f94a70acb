"""Make a Word file say what it said when it was saved: with its changes accepted, and its fields as their results."""

from dataclasses import dataclass, field

from lxml import etree

from colpali_rag.reading.office.package import Element, Package, attribute, local_name, remove

# These depend on the page that they land on, or are drawn from their code.
_LIVE_FIELDS = {"PAGE", "NUMPAGES", "SECTIONPAGES", "FORMCHECKBOX", "FORMDROPDOWN", "EQ", "SYMBOL"}
_RECORDS_OF_CHANGE = ["rPrChange", "pPrChange", "sectPrChange", "tblPrChange", "trPrChange", "tcPrChange", "cellIns"]
_RECORDS_OF_CHANGE += ["moveFromRangeStart", "moveFromRangeEnd", "moveToRangeStart", "moveToRangeEnd"]


@dataclass
class _Field:
    """A field that has begun. `code` is all of it that is not its result."""

    code: list[Element] = field(default_factory=list)
    has_result: bool = False


def keep_saved_text(package: Package) -> None:
    for name in package.names(r"word/[^/]+\.xml", rb":(ins|del|move(From|To)|cellDel|fldChar|fldSimple)\b"):
        with package.editing(name) as root:
            _accept_changes(root)
            _freeze_fields(root)


def _accept_changes(root: Element) -> None:
    word = f"{{{etree.QName(root).namespace}}}"
    etree.strip_elements(root, *(word + name for name in _RECORDS_OF_CHANGE))
    joined = []
    for deleted in list(root.iter(f"{word}del", f"{word}moveFrom", f"{word}cellDel")):
        owners = list(deleted.iterancestors())
        path = [local_name(owner) for owner in owners[:2]]
        if path[0] in ("trPr", "tcPr"):
            remove(owners[1])
        elif path == ["rPr", "pPr"]:
            joined.append(owners[2])
        remove(deleted)

    # The end of each of these paragraphs was deleted, so what is left of it opens the next.
    for paragraph in joined:
        following = paragraph.getnext()
        if following is not None and local_name(following) == "p":
            start = len(following.findall(f"{word}pPr"))
            following[start:start] = [child for child in paragraph if local_name(child) != "pPr"]
            remove(paragraph)

    for table in list(root.iter(f"{word}tbl")):
        if table.find(f".//{word}tr") is None:
            remove(table)
    etree.strip_tags(root, f"{word}ins", f"{word}moveTo")


def _freeze_fields(root: Element) -> None:
    for simple in root.iter("{*}fldSimple"):
        if len(simple) and not _is_live(attribute(simple, "instr")):
            simple.tag = "frozen"
    etree.strip_tags(root, "frozen")

    # Any other field is spread over runs: begin, its code, separate, its result, end. Both halves may hold fields.
    begun: list[_Field] = []
    for piece in [child for run in root.iter("{*}r") for child in run if local_name(child) != "rPr"]:
        step = attribute(piece, "fldCharType")
        if step == "begin":
            begun.append(_Field())
        for each in begun:
            if not each.has_result:
                each.code.append(piece)

        if step == "separate" and begun:
            begun[-1].has_result = True
        elif step == "end" and begun:
            ended = begun.pop()
            if ended.has_result and not _is_live("".join(each.text or "" for each in ended.code)):
                for element in (*ended.code, piece):
                    remove(element)


def _is_live(code: str) -> bool:
    return code.strip().upper().replace("\\", " ").partition(" ")[0] in _LIVE_FIELDS
