"""Results go to standard output, and everything else to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# A label's text, or its several lines. Empty ones are not printed.
Fields = Mapping[str, str | list[str]]


def printable(text: object) -> str:
    """Spell out control characters, so that a file's name or contents cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text).replace("\n", " "))


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def print_fields(fields: Fields, width: int = 10) -> None:
    width = max([width, *map(len, fields)])
    for label, value in fields.items():
        lines = [value] if isinstance(value, str) else value
        for place, line in enumerate(filter(None, lines)):
            print(f"{'' if place else label:<{width}}  {printable(line)}", flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(result)))


def print_grid(rows: Sequence[Sequence[object]]) -> None:
    """Align the first column to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *others in cells:
        print("  ".join([name.ljust(first), *map(str.rjust, others, widths)]))


def some(names: Sequence[str], most: int = 8) -> str:
    """List the names, or the first few if there are many."""
    if len(names) <= most:
        return ", ".join(names)
    shown = names[: most - 2]
    return f"{', '.join(shown)} and {len(names) - len(shown):,} more"


def ranges(numbers: Iterable[int]) -> str:
    """Write rising numbers in the form "3, 7-9"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
