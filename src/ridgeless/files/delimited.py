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
_DOS_END_OF_FILE = "\x1a"

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^,;\t|\n ])"[^"]*(?:""[^"]*)*"')
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"-?[\d.]+(?:,\d+)?")


def choose_separator(source: Source, encoding: str | None, given: str | None, notes: list[str]) -> str:
    """Check the separator that the user gave, or else find one."""
    if given is None:
        found = _find_separator(source, encoding)
        if found != ",":
            name = _SEPARATORS.get(found, repr(found))
            notes.append(f"Cells are separated by {name} (--separator overrules).")
        return found
    if given in ("tab", "\\t"):
        return "\t"
    if len(given) != 1 or given in '"\r\n':
        raise InputError(f"{given!r} cannot separate cells. Give --separator one character, or the word tab.")
    return given


def _find_separator(source: Source, encoding: str | None) -> str:
    """Find the separator that splits most rows alike. `csv.Sniffer` is misled by titles and by decimal commas."""
    lines = list(islice(source.lines(encoding), 100))
    declared = _DECLARED.fullmatch(lines[0]) if lines else None
    if declared:
        return declared[1]
    unquoted = _QUOTED.sub("text", "".join(lines))
    lines = [line for line in unquoted.splitlines() if line.strip()]
    if _is_one_column_of_numbers(lines):
        has_decimal_commas = any("," in line for line in lines)
        return ";" if has_decimal_commas else ","
    uncommented = [line for line in lines if not line.startswith("# ")] or lines
    scores = {separator: _score(uncommented, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    # Some files line their numbers up with spaces, and put a tab before a name.
    lined_up = best == "\t" and all("  " in line for line in uncommented)
    if (not scores[best] or lined_up) and _are_spaced(uncommented):
        return " "
    return best if scores[best] else ","


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    if len(lines) < 2 or "," in lines[0]:
        return False
    return all(_COMMA_NUMBER.fullmatch(line.strip()) for line in lines[1:])


def _score(lines: list[str], separator: str) -> int:
    rows_by_width = Counter(line.count(separator) + 1 for line in lines)
    split = [rows for width, rows in rows_by_width.items() if width > 1]
    # Titles may outnumber the rows of a short table, but a separator in a cell or two splits nothing.
    if not split or 4 * sum(split) < len(lines):
        return 0
    return sum(split) + max(split)


def _are_spaced(lines: list[str]) -> bool:
    """Spaces separate cells if they split nearly all rows alike. One column of "5 kg" or "John Smith" may do so too."""
    rows = [line.split() for line in lines]
    if not rows:
        return False
    width = len(rows[len(rows) // 2])
    alike = [row for row in rows if len(row) == width]
    if len(alike) < 0.9 * len(rows) - 1:
        return False
    most_numbers = max(map(_count_numbers, alike))
    if most_numbers >= 3:
        return True
    if width < 2 or len(rows[0]) != width:
        return False
    if width > 2:
        return most_numbers > 0 or len(alike) >= 5
    # Under a name of two words, a unit would be the same in most rows, and a number's groups would have three digits.
    second_words = [row[1] for row in alike[1:]]
    are_groups = all(len(word) == 3 and word.isdigit() for word in second_words)
    if most_numbers == 0 or (are_groups and alike[0][0].isalpha()):
        return False
    if most_numbers == 2:
        return True
    return len(set(second_words)) > 1 and not are_units(second_words)


def _count_numbers(words: list[str]) -> int:
    return sum(1 for word in words if _NUMBER.fullmatch(word))


def read_rows(source: Source, encoding: str | None, separator: str) -> Iterator[Row]:
    """Yield each row with the number of the line on which it starts."""
    spanned: list[str] = []  # These are the lines of the row that is being read.
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        for number, line in enumerate(source.lines(encoding)):
            if number == 0 and _DECLARED.fullmatch(line):
                line = "\n"
            line = line.rstrip(_DOS_END_OF_FILE)
            if separator == " ":
                line = _plainly_spaced(line)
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
            number += len(spanned)
            width = len(row) or width
            spanned.clear()
    except csv.Error as error:
        raise InputError(
            f'{source.name}, row {number}: a cell is too long, or its quote (") is never closed ({error}). '
            "Close the quote, or remove it."
        ) from None


def _plainly_spaced(line: str) -> str:
    """Turn tabs, and a comment's commas, into spaces. The # that starts a comment is no cell of its own."""
    if line.startswith("# "):
        line = line.replace(",", " ")
    line = line.replace("\t", " ").strip()
    return re.sub(r'^# +([^\s"]+)', r'"# \1"', line) + "\n"


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Tell rows that a stray quote has joined from a cell of several lines, by their widths and their numbers."""
    if _breaks_quoting(lines, separator):
        return True
    lines = [_QUOTED.sub("text", line.rstrip("\n")) for line in lines if line.strip()]
    split = [line.split(separator) for line in lines]
    rows = [row for row in split if len(row) == width]
    ends_are_rows = len(split[0]) == width == len(split[-1])
    most_are_rows = len(rows) >= 0.8 * len(lines)
    if len(rows) < 2 or not (ends_are_rows or most_are_rows):
        return False
    for column in zip(*rows, strict=True):
        if all(_COMMA_NUMBER.fullmatch(cell.strip(' "')) for cell in column):
            return True
    is_prose = width == 1 or any(f"{separator} " in line for line in lines)
    if is_prose:
        return False
    many_are_rows = len(rows) > max(3, 0.8 * len(lines) - 1)
    return many_are_rows or (width > 2 and separator != ",")


def _breaks_quoting(lines: list[str], separator: str) -> bool:
    """A stray quote is often closed by the one that opens a later cell, which a strict reader refuses."""
    if separator != " ":
        lines = [line.replace(" ", "") for line in lines]
    try:
        list(csv.reader(lines, delimiter=separator, strict=True))
    except csv.Error:
        return True
    return False
