"""The rows of an ARFF file, as Weka and OpenML write them.

`scipy.io.arff` is not used, because it refuses text attributes and accents, and does not say which line is wrong.
"""

import re
from collections.abc import Iterator

from ridgeless.errors import InputError
from ridgeless.files.header import Row
from ridgeless.files.source import Source

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf" *+({_QUOTED}|[^,\t%]*+) *+(?:(,\s*|\t\s*)|%.*|$)|.+")


def read_attributes(source: Source, encoding: str | None) -> tuple[list[str], list[bool], Iterator[Row]]:
    """Return the names, whether each is declared to be categories, and the rows."""
    lines = ((number, line.strip()) for number, line in enumerate(source.lines(encoding), 1))
    lines = ((number, line) for number, line in lines if line and not line.startswith("%"))
    names = list[str]()
    nominal = list[bool]()
    for _, line in lines:
        if line.lower().startswith("@data") and names:
            return names, nominal, ((number, _cells(line, len(names), source.name, number)) for number, line in lines)
        if attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute[1]))
            nominal.append(attribute[2].startswith("{"))
    raise InputError(f"{source.name} has no @attribute lines with @data below them. Save it again, or as CSV.")


def _cells(line: str, width: int, where: str, number: int) -> list[str]:
    cells = []
    for cell in _CELL.finditer(line):
        cells.append(cell[1])
        if not cell[2]:
            break
    if len(cells) != width or None in cells or line.startswith("{"):
        raise InputError(
            f"{where}, row {number} is not one cell for each of the {width} attributes. Correct it. "
            "If the file is sparse or relational, save it as CSV or LIBSVM."
        )
    return [*map(_unquoted, cells)]


def _unquoted(text: str) -> str:
    return re.sub(r"\\([\\'\"%])", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text.strip()
