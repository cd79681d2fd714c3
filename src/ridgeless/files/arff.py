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
    lines = _content_lines(source, encoding)
    names: list[str] = []
    nominal: list[bool] = []
    for _, line in lines:
        if line.lower().startswith("@data") and names:
            rows = ((number, _cells(text, len(names), source.name, number)) for number, text in lines)
            return names, nominal, rows
        attribute = _ATTRIBUTE.match(line)
        if attribute:
            name, declared_type = attribute.groups()
            names.append(_unquoted(name))
            nominal.append(declared_type.startswith("{"))
    raise InputError(f"{source.name} has no @attribute lines with @data below them. Save it again, or as CSV.")


def _content_lines(source: Source, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield each line that is neither blank nor a comment, with its number."""
    for number, line in enumerate(source.lines(encoding), 1):
        line = line.strip()
        if line and not line.startswith("%"):
            yield number, line


def _cells(line: str, width: int, where: str, number: int) -> list[str]:
    cells = []
    for match in _CELL.finditer(line):
        cell, separator = match.groups()
        cells.append(cell)
        if not separator:
            break
    if len(cells) != width or None in cells or line.startswith("{"):
        raise InputError(
            f"{where}, row {number} is not one cell for each of the {width} attributes. Correct it. "
            "If the file is sparse or relational, save it as CSV or LIBSVM."
        )
    return [_unquoted(cell) for cell in cells]


def _unquoted(text: str) -> str:
    if re.fullmatch(_QUOTED, text):
        return re.sub(r"\\([\\'\"%])", r"\1", text[1:-1])
    return text.strip()
