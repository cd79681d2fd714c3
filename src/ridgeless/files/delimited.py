"""The rows of a CSV or TSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ridgeless.errors import InputError
from ridgeless.files.header import Row, are_units
from ridgeless.files.source import Source

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}  # Commas lose a tie.

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"[^"]*(?:""[^"]*)*"')
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"-?[\d.]+(?:,\d+)?")


def choose_separator(source: Source, encoding: str | None, given: str | None, notes: list[str]) -> str:
    """Check the separator that the user gave, or else find one."""
    if given is None:
        if (found := _find_separator(source, encoding)) != ",":
            notes.append(f"Cells are separated by {_SEPARATORS.get(found, repr(found))} (--separator overrules).")
        return found
    if len(given := "\t" if given in ("tab", "\\t") else given) != 1 or given in '"\r\n':
        raise InputError(f"{given!r} cannot separate cells. Give --separator one character, or the word tab.")
    return given


def _find_separator(source: Source, encoding: str | None) -> str:
    """Find the separator that splits most rows alike. `csv.Sniffer` is misled by titles and by decimal commas."""
    lines = list(islice(source.lines(encoding), 100))
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        return declared[1]
    lines = [line for line in _QUOTED.sub("text", "".join(lines)).splitlines() if line.strip()]
    if lines[1:] and "," not in lines[0] and all(_COMMA_NUMBER.fullmatch(line.strip()) for line in lines[1:]):
        return ";" if any("," in line for line in lines) else ","  # This is one column with decimal commas.
    data = [line for line in lines if not line.startswith("# ")] or lines
    scores = {separator: _score(data, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    # Some files line their numbers up with spaces, and put a tab before a name.
    if (not scores[best] or (best == "\t" and all("  " in line for line in data))) and _are_spaced(data):
        return " "
    return best if scores[best] else ","


def _are_spaced(lines: list[str]) -> bool:
    """Spaces separate cells if they split nearly all rows alike. One column of "5 kg" or "John Smith" may do so too."""
    rows = [line.split() for line in lines]
    alike = [row for row in rows if len(row) == len(rows[len(rows) // 2])]
    if not alike or len(alike) < 0.9 * len(rows) - 1:
        return False
    width = len(alike[0])
    numbers = max(sum(map(bool, map(_NUMBER.fullmatch, row))) for row in alike)
    if numbers >= 3 or width < 2 or len(rows[0]) != width:
        return numbers >= 3
    if width > 2:
        return numbers > 0 or len(alike) >= 5
    # Under a name of two words, a unit would be the same in most rows, and a number's groups would have three digits.
    seconds = [row[1] for row in alike[1:]]
    grouped = all(len(word) == 3 and word.isdigit() for word in seconds) and alike[0][0].isalpha()
    return numbers > 0 and not grouped and (numbers == 2 or (len(set(seconds)) > 1 and not are_units(seconds)))


def read_rows(source: Source, encoding: str | None, separator: str) -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts."""
    spanned: list[str] = []  # These are the lines of the row that is being read.
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        for number, line in enumerate(source.lines(encoding)):
            line = "\n" if number == 0 and _DECLARED.fullmatch(line) else line.rstrip("\x1a")  # DOS ends a file so.
            if separator == " ":  # The # that starts a comment is no cell of its own.
                line = line.replace(",", " ") if line.startswith("# ") else line
                line = re.sub(r'^# +([^\s"]+)', r'"# \1"', line.replace("\t", " ").strip()) + "\n"
            spanned.append(line)
            yield line
        ended = True

    number = 1
    width = 0
    try:
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            if ended:  # Only an open quote makes the reader look past the last line.
                raise csv.Error("the file ends inside it")
            if len(spanned) > 1 and _are_rows(spanned, separator, width or len(row)):
                raise InputError(
                    f'{source.name}, row {number}: a quote (") opens a cell that takes in the rows down to '
                    f"{number + len(spanned) - 1}. Remove the quote. If they are one cell, save the table as xlsx."
                )
            yield number, row
            number = number + len(spanned)
            width = len(row) or width
            spanned.clear()
    except csv.Error as error:
        raise InputError(
            f'{source.name}, row {number}: a cell is too long, or its quote (") is never closed ({error}). '
            "Close the quote, or remove it."
        ) from None


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Tell rows that a stray quote has joined from a cell of several lines, by their widths and their numbers."""
    try:  # A stray quote is often closed by the one that opens a later cell.
        unpadded = (line if separator == " " else line.replace(" ", "") for line in lines)
        list(csv.reader(unpadded, delimiter=separator, strict=True))
    except csv.Error:
        return True
    lines = [_QUOTED.sub("text", line.rstrip("\n")) for line in lines if line.strip()]
    rows = [row for line in lines if len(row := line.split(separator)) == width]
    ends = lines[0].count(separator) + 1 == width == lines[-1].count(separator) + 1
    if len(rows) < 2 or not (ends or len(rows) >= 0.8 * len(lines)):
        return False
    numeric = any(all(_COMMA_NUMBER.fullmatch(cell.strip(' "')) for cell in cells) for cells in zip(*rows, strict=True))
    prose = width == 1 or any(f"{separator} " in line for line in lines)
    return numeric or (not prose and (len(rows) > max(3, 0.8 * len(lines) - 1) or (width > 2 and separator != ",")))


def _score(lines: list[str], separator: str) -> int:
    widths = Counter(line.count(separator) + 1 for line in lines)
    split = [count for width, count in widths.items() if width > 1]
    # Titles may outnumber the rows of a short table, but a separator in a cell or two splits nothing.
    return sum(split) + max(split) if split and 4 * sum(split) >= widths.total() else 0
