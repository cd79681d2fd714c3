"""Keep a file's text from acting as a formula or as a command to the terminal."""

import re

import numpy as np

from ridgeless.tables.numbers import read_numbers

# Control characters but tab and newline, overrides of the writing direction, and what XML cannot hold.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*(?:=|[-+@].*[^-+\s])", re.DOTALL)  # A bare + or - is a common and harmless label.


def spell_controls(text: str) -> str:
    r"""Write a control character as its code, such as \x1b."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def for_csv(text: str) -> str:
    """Spreadsheets take a cell with a leading apostrophe as text. Numbers never get one."""
    text = spell_controls(text)
    if _FORMULA.match(text) and all(np.isnan(read_numbers([text.strip()], mark)[0]) for mark in (".", ",")):
        return "'" + text
    return text
