"""A table's columns as a graph's inputs, and their features."""

import math
from collections import Counter

import numpy as np
import pandas as pd
from onnx import numpy_helper

from ridgeless.errors import InputError
from ridgeless.storage.export.graph import Graph, Value, side_by_side
from ridgeless.storage.export.spellings import places
from ridgeless.tables.cells import MISSING, Array, as_label, key, quote
from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.encoders import Cycle, Missing, Number, TargetMean
from ridgeless.tables.labels import label_key, retyped
from ridgeless.tables.schema import FLOAT32_ERROR

# Beside its levels, a column may know these words as gaps, or as its own flags in another type.
_COMMON_WORDS = MISSING | {"none", "true", "false", "yes", "no", "0", "1"}


def features(graph: Graph, column: Column) -> Value:
    """Add an input of shape (n_rows,), and return its features, of shape (n_rows, n_features)."""
    if not column.name:
        raise InputError("A column with no name cannot be exported, because each input needs one. Name it, and refit.")
    if column.kind == "text":
        raise InputError(
            f"The column {quote(column.name)} is free text, which cannot be exported. Fit again without it (--ignore)."
        )
    if column.kind == "category":
        cells = graph.input(column.name, object, ("rows",), 'a category; "" for a gap')
        return _category(column, cells)
    unit = f" in {column.type.unit}" if column.type.unit else ""
    form = "a date, as seconds since 1970 in UTC" if column.kind == "date" else f"a number{unit}"
    cells = graph.input(column.name, float, ("rows",), f"{form}; NaN for a gap").then("Unsqueeze", [1])
    if column.kind == "number":
        for code in column.type.gap_numbers:
            is_code = (cells - code).then("Abs").then("LessOrEqual", FLOAT32_ERROR * abs(code))
            cells = is_code.where(np.nan, cells)
    return side_by_side([_encoded(encoder, cells, column.name) for encoder in column.encoders])


def _category(column: Column, cells: Value) -> Value:
    """The column itself reads each known spelling once, and the graph looks the results up."""
    forms = {form(level) for level in column.levels for form in (str, label_key, retyped)}
    keys = {key(as_label(form)) for form in forms | _COMMON_WORDS | set(column.type.gaps)}
    folded = Counter(map(key, column.levels))
    exact = sorted(level for level in column.levels if folded[key(level)] > 1)  # Only letter case tells these apart.
    spellings = sorted(keys - set(map(key, exact)))
    found = places(cells, spellings)
    if exact:
        among_exact = places(cells, exact, cased=True)
        found = found + among_exact + among_exact.then("Sign") * len(spellings)
    unseen = "x" * (1 + max(map(len, keys)))  # No level is this long.
    known_cells = pd.Series([unseen, *spellings, *exact], dtype=object)
    values = column.recognise(column.type.read(known_cells).values)
    return found.look_up(np.hstack([encoder(values) for encoder in column.encoders]))


def _encoded(encoder: Encoder, x: Value, name: str) -> Value:
    present = x.then("Equal", x)
    match encoder:
        case Number(median, knee, mean, scale):
            t = present.where(x - median, 0.0)
            if knee is not None:
                t = (t / knee).asinh()
            return (t - mean) / scale
        case Missing():
            return present.where(0.0, 1.0)
        case Cycle(seconds):  # Older runtimes have no Cos in float64.
            angles = x * (2 * math.pi) / seconds + [math.pi / 2, 0.0]
            return present.where(angles.then("Sin"), 0.0)
        case TargetMean(levels):
            amounts = np.array([float(level or "nan") for level in levels])
            return _by_amount(encoder, amounts, x)
    raise InputError(f"The column {quote(name)} cannot be exported, because of its {type(encoder).__name__}.")


def _by_amount(encoder: TargetMean, amounts: Array, x: Value) -> Value:
    found = x.then("Squeeze", [1]).then(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(amounts),
        values_tensor=numpy_helper.from_array(np.arange(len(amounts))),
        default_tensor=numpy_helper.from_array(np.array([len(amounts)])),
    )
    unseen = encoder(np.array([np.inf]))  # No level is infinite.
    return found.look_up(np.vstack([encoder.means, unseen]))
