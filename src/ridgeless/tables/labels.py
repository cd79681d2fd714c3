"""Classes and categories: which spellings are one, and how to give them back as the user wrote them."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ridgeless.tables.cells import Array, as_label, cased_key, key, lists_spellings

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?", re.ASCII)
_WHOLE = re.compile(r"-?\d{1,18}", re.ASCII)
_DECIMAL_DIGITS = 28  # Decimal would round a longer numeral.
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def label_key(label: Any) -> str:
    """Return one form for 1, 1.0 and +1, and one for " Yes" and "yes"."""
    text = key(as_label(label))
    if len(text) > _DECIMAL_DIGITS or not _NUMERAL.fullmatch(text):
        return text
    if re.search(r"e\d", text):  # 1e3 may be a code.
        return text
    number = Decimal(text).normalize() + 0  # The sum turns −0 into 0.
    return f"{number:f}"


def retyped(label: Any) -> str:
    """Return the form that is left when a reader has changed the label's type, as from 007 to 7 or True to 1.0."""
    text = label_key(label)
    if "e" in text and _NUMERAL.fullmatch(text):
        return label_key(float(text))
    return _FLAGS.get(text, text)


def spell(labels: Any, spellings: Iterable[str]) -> Array:
    """Write each label as the one of `spellings` that it stands for. A label that stands for none keeps its text."""
    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    texts = [as_label(label) for label in distinct]
    exact = set(spellings)
    for form in (label_key, retyped):
        if exact.issuperset(texts):
            break
        counts = Counter(map(form, exact))
        unambiguous = {form(text): text for text in exact if counts[form(text)] == 1}
        texts = [text if text in exact else unambiguous.get(form(text), text) for text in texts]
    return np.array(texts, dtype=object)[codes]


def as_classes(cells: pd.Series) -> tuple[Array, list[str], list[list[str]]]:
    """Return labels of the type that pandas would read, each class's commonest spelling, and those that merged."""
    codes, distinct = pd.factorize(cells.to_numpy(object))
    texts = [cell.strip() if isinstance(cell, str) else as_label(cell) for cell in distinct]
    keys = [label_key(text) for text in texts]
    only_case_varies = len(set(keys)) == 1 and len(set(map(cased_key, texts))) > 1 and not _NUMERAL.fullmatch(keys[0])
    if only_case_varies or lists_spellings(cells):  # They are such as the genotypes AA, Aa and aa.
        keys = [cased_key(text) for text in texts]
    commonest_first = np.argsort(-np.bincount(codes), kind="stable")
    spellings: dict[str, list[str]] = {}
    for place in commonest_first:
        found = spellings.setdefault(keys[place], [])
        if texts[place] not in found:
            found.append(texts[place])
    usual = {name: found[0] for name, found in spellings.items()}
    if all(map(_WHOLE.fullmatch, usual)):
        values = np.array([int(name) for name in keys])
    elif usual.keys() <= {"true", "false"}:
        values = np.array([name == "true" for name in keys])
    else:
        values = np.array([usual[name] for name in keys], dtype=object)
    merged = [found for found in spellings.values() if len(found) > 1]
    return values[codes], list(usual.values()), merged
