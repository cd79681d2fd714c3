"""Results go to standard output, and everything else to standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# A label's text, or its several lines. Empty ones are not printed.
Fields = Mapping[str, str | list[str]]

_QUOTED_PARAMETER = re.compile(r"`(\w+)`")
_OTHER_NAMES = {
    "fit_intercept": "--no-intercept",
    "learn_features": "--no-learn-features",
    "random_state": "--seed",
    "distributed": "torchrun",
    "compress": "`ridgeless compress`",
}


def with_options(message: object) -> str:
    """The library writes a parameter as `time_limit`. Here it becomes the option, --time-limit."""

    def option(parameter: re.Match[str]) -> str:
        name = parameter[1]
        return _OTHER_NAMES.get(name, "--" + name.replace("_", "-"))

    return _QUOTED_PARAMETER.sub(option, str(message))


def printable(text: object) -> str:
    """Spell out control characters, so that a file's name or contents cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text).replace("\n", " "))


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(with_options(message))}", file=sys.stderr)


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


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
