"""Recognise text whatever its letter case and spacing.

ONNX's own lower-casing depends on the machine's locales and trims nothing, so regular expressions do the work.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache, reduce
from itertools import accumulate, groupby
from operator import add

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


def places(texts: Value, keys: list[str], cased: bool = False) -> Value:
    """Return each text's place among the sorted, distinct `keys`, counted from 1, or 0 if it spells none."""
    patterns = [_pattern(text) for text in keys]
    flags = "" if cased else "(?i)"
    ends = list(accumulate(len("".join(pattern).encode()) for pattern in patterns))
    found = []
    for _, members in groupby(range(len(keys)), lambda place: ends[place] // _GROUP_BYTES):
        group = list(members)
        ranks = _ranks(texts, [patterns[place] for place in group], flags)
        offsets = ranks.then("Sign") * group[0]  # A text that is not in this group stays at 0.
        found.append(ranks + offsets)
    return reduce(add, found)


def _ranks(texts: Value, patterns: list[Pattern], flags: str) -> Value:
    """Return each text's place among a few patterns, counted from 1, or 0 if it matches none."""
    # One expression for each binary digit of the place is far quicker than one for each pattern.
    digits = []
    for digit in range(len(patterns).bit_length()):
        with_digit = [pattern for rank, pattern in enumerate(patterns, 1) if (rank >> digit) & 1]
        digits.append(_matches(texts, with_digit, flags) * 2**digit)
    return reduce(add, digits)


def _matches(texts: Value, patterns: list[Pattern], flags: str) -> Value:
    return texts.then("RegexFullMatch", pattern=f"{flags}{_PADDING}{_either(patterns)}{_PADDING}").cast(np.int64)


def _either(patterns: list[Pattern]) -> str:
    """Return one expression for distinct patterns, in which neighbours share their common start."""
    if len(patterns) == 1:
        return "".join(patterns[0])
    shared = 0
    for pieces in zip(*patterns, strict=False):
        if len(set(pieces)) > 1:
            break
        shared += 1
    start = "".join(patterns[0][:shared])
    rests = [pattern[shared:] for pattern in patterns]
    branches = [_either(list(branch)) for _, branch in groupby(rests, lambda rest: rest[:1])]
    return start + _alternatives(branches)


def _alternatives(expressions: list[str]) -> str:
    return "(?:" + "|".join(expressions) + ")"


def _pattern(text: str) -> Pattern:
    """Return the pattern of the spellings whose `key` is this text. A whole number may end in .0 too."""
    full_width = not text.isascii()
    pattern = [_spellings(piece, full_width) for piece in _pieces().findall(text)]
    if re.fullmatch(r"[-+]?\d+", text):
        pattern.append(r"(?:\.0+)?")
    return pattern


@cache
def _spellings(piece: str, full_width: bool) -> str:
    if piece == " ":
        return _SPACE
    plain = "".join(_spellings(character, full_width) for character in piece) if len(piece) > 1 else re.escape(piece)
    forms = [unicodedata.normalize("NFD", piece), *_sources(full_width).get(piece, ())]
    others = [re.escape(form) for form in forms if form != piece]
    return _alternatives([plain, *others]) if others else plain


@cache
def _pieces() -> re.Pattern[str]:
    """Return an expression that cuts text into characters, and runs such as ss that one character may stand for."""
    runs = [run for run in _sources(True) if len(run) > 1]
    runs.sort(key=len, reverse=True)
    return re.compile("|".join([*map(re.escape, runs), "."]))


@cache
def _sources(full_width: bool) -> dict[str, list[str]]:
    """Return the characters that `key` rewrites by more than their case, under what it makes of them."""
    sources = defaultdict(list)
    codes = [*_LATIN, *_FULL_WIDTH] if full_width else _LATIN
    for character in map(chr, codes):
        rewritten = key(character)
        lower = character.lower()
        is_plain_capital = lower != character and len(lower) == 1
        adds_space = " " in key(f"a{character}")
        if rewritten != character and not is_plain_capital and not adds_space:
            sources[rewritten].append(character)
    return dict(sources)
