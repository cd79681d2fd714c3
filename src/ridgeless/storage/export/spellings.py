"""Recognise text whatever its letter case and spacing.

ONNX's own lower-casing depends on the machine's locales and trims nothing, so regular expressions do the work.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import accumulate, groupby, takewhile

import numpy as np

from ridgeless.storage.export.graph import Value
from ridgeless.tables.cells import key

_SPACE = "[\\s\u00a0\u3000]+"
_PADDING = r"[\s\pZ\x{200b}\x{feff}]*"
# `key` rewrites some of these: Latin letters and signs such as ß and ², punctuation, ℃, № and ™.
_LATIN = (*range(0xA1, 0x180), *range(0x2010, 0x2027), 0x2103, 0x2116, 0x2122)
# These would triple the size of every expression, so they are known only in text that has more than ASCII.
_FULL_WIDTH = range(0xFF01, 0xFF9E)
# With more in one expression, onnxruntime's matcher runs out of its memory and turns to a slow method.
_GROUP_BYTES = 8000

# A pattern is a list of expressions, one for each character or short run of a text.
Pattern = list[str]


def places(texts: Value, keys: list[str]) -> Value:
    """Return each text's place among the sorted, distinct `keys`, counted from 1, or 0 if it spells none."""
    patterns = [*map(_pattern, keys)]
    found = []
    ends = list(accumulate(len("".join(pattern).encode()) for pattern in patterns))
    for _, members in groupby(range(len(keys)), lambda place: ends[place] // _GROUP_BYTES):
        group = list(members)
        # One expression for each binary digit of the place is far quicker than one for each key.
        digits = [
            _matches(texts, [patterns[place] for rank, place in enumerate(group, 1) if rank >> digit & 1]) * 2**digit
            for digit in range(len(group).bit_length())
        ]
        within = sum(digits[1:], digits[0])
        found.append(within + within.then("Sign") * group[0])
    return sum(found[1:], found[0])


def _matches(texts: Value, patterns: list[Pattern]) -> Value:
    return texts.then("RegexFullMatch", pattern=f"(?i){_PADDING}{_either(patterns)}{_PADDING}").cast(np.int64)


def _either(patterns: list[Pattern]) -> str:
    """Return one expression for distinct patterns, in which neighbours share their common start."""
    if len(patterns) == 1:
        return "".join(patterns[0])
    shared = len(list(takewhile(lambda pieces: len(set(pieces)) == 1, zip(*patterns, strict=False))))
    branches = groupby((pattern[shared:] for pattern in patterns), lambda rest: rest[:1])
    return f"{''.join(patterns[0][:shared])}(?:{'|'.join(_either(list(branch)) for _, branch in branches)})"


def _pattern(text: str) -> Pattern:
    """Return the pattern of the spellings whose `key` is this text. A whole number may end in .0 too."""
    pieces = [_spellings(piece, not text.isascii()) for piece in _pieces().findall(text)]
    return [*pieces, r"(?:\.0+)?"] if re.fullmatch(r"[-+]?\d+", text) else pieces


@cache
def _spellings(piece: str, full_width: bool) -> str:
    if piece == " ":
        return _SPACE
    plain = "".join(_spellings(character, full_width) for character in piece) if piece[1:] else re.escape(piece)
    forms = [unicodedata.normalize("NFD", piece), *_sources(full_width).get(piece, ())]
    others = [re.escape(form) for form in forms if form != piece]
    return f"(?:{'|'.join([plain, *others])})" if others else plain


@cache
def _pieces() -> re.Pattern[str]:
    """Return an expression that cuts text into characters, and runs such as ss that one character may stand for."""
    runs = sorted((run for run in _sources(True) if run[1:]), key=len, reverse=True)
    return re.compile("|".join([*map(re.escape, runs), "."]))


@cache
def _sources(full_width: bool) -> dict[str, list[str]]:
    """Return the characters that `key` rewrites by more than their case, under what it makes of them."""
    sources = defaultdict(list)
    for character in map(chr, [*_LATIN, *_FULL_WIDTH] if full_width else _LATIN):
        lower = character.lower()
        if key(character) != character and (lower == character or lower[1:]) and " " not in key(f"a{character}"):
            sources[key(character)].append(character)
    return dict(sources)
