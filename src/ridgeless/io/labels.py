"""Class labels: which spellings are one class, and how to give them back as the user wrote them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ridgeless.tables.cell_values import as_label
from ridgeless.tables.cells import key

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]\d\d)?", re.ASCII)
_WHOLE = re.compile(r"-?\d{1,18}", re.ASCII)


def label_key(label: Any) -> str:
    """One form for 1, 1.0 and +1, and for " Yes" and "yes"."""
    text = key(as_label(label))
    return f"{Decimal(text).normalize() + 0:f}" if len(text) <= 28 and _NUMERAL.fullmatch(text) else text


def label_keys(labels: Any) -> NDArray[Any]:
    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    return np.array([label_key(label) for label in distinct], dtype=object)[codes]


def as_classes(cells: pd.Series) -> tuple[NDArray[Any], list[str], list[list[str]]]:
    """Labels of the type that pandas would read, each class's commonest spelling, and the spellings that merged."""
    codes, distinct = pd.factorize(cells.to_numpy(object))
    texts = [cell.strip() if isinstance(cell, str) else as_label(cell) for cell in distinct]
    keys = [label_key(text) for text in texts]
    spellings: dict[str, dict[str, None]] = {}
    for place in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(keys[place], {})[texts[place]] = None
    usual = {name: next(iter(found)) for name, found in spellings.items()}
    if all(map(_WHOLE.fullmatch, usual)):
        values = np.array([int(name) for name in keys])
    elif usual.keys() <= {"true", "false"}:
        values = np.array([name == "true" for name in keys])
    else:
        values = np.array([usual[name] for name in keys], dtype=object)
    return values[codes], list(usual.values()), [list(found) for found in spellings.values() if len(found) > 1]


def spell(labels: Any, spellings: Iterable[str]) -> NDArray[Any]:
    """Each label as text: the one of `spellings` that it is, exactly or else by its key, or else its own."""
    exact = set(spellings)
    known = {label_key(text): text for text in sorted(exact)}
    codes, distinct = pd.factorize(np.asarray(labels, dtype=object))
    texts = map(as_label, distinct)
    return np.array([text if text in exact else known.get(label_key(text), text) for text in texts], object)[codes]
