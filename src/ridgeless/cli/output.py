"""Results go to standard output, and everything else to standard error."""

import sys


def printable(text: object) -> str:
    """Spell out control characters, so that a file's name or contents cannot drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text).replace("\n", " "))


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(message)}", file=sys.stderr)


def print_fields(fields: dict[str, str]) -> None:
    width = max(map(len, fields))
    for label, value in fields.items():
        print(f"{label:<{width}}  {printable(value)}")
