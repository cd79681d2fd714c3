"""The preprocessing in a model file: table features, and scikit-learn's scalers."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

from ridgeless.errors import InputError
from ridgeless.storage.container import Tree
from ridgeless.storage.fields import INPUTS, Field, Fields, fields_of, read_fields, require, write_fields
from ridgeless.storage.parameters import build, write_parameters
from ridgeless.tables.columns import Column, Encoder
from ridgeless.tables.encoders import Cycle, Missing, Number, OneHot, TargetMean
from ridgeless.tables.features import TableFeatures
from ridgeless.tables.schema import CONVENTIONS, ColumnType, Style
from ridgeless.tables.text import Text
from ridgeless.tables.words import Vocabulary


def _vectors(**attributes: str) -> Fields:
    """A scaler leaves out, or sets to None, what its options do not need."""
    options = {"optional": True, "nullable": True, "finite": False}
    return INPUTS | {name: Field(attribute, "features", **options) for name, attribute in attributes.items()}


_SEEN = {"rows_seen": Field("n_samples_seen_", "scalar or features")}
_RANGE = _vectors(offset="min_", factor="scale_", low="data_min_", high="data_max_", span="data_range_")
_SCALERS: dict[str, tuple[type, Fields]] = {
    "standard_scaler": (StandardScaler, _vectors(centre="mean_", scale="scale_", variance="var_") | _SEEN),
    "robust_scaler": (RobustScaler, _vectors(centre="center_", scale="scale_")),
    "min_max_scaler": (MinMaxScaler, _RANGE | _SEEN),
    "max_abs_scaler": (MaxAbsScaler, _vectors(scale="scale_", peak="max_abs_") | _SEEN),
    "normalizer": (Normalizer, INPUTS),
}
_ENCODERS: dict[str, tuple[type, Fields]] = {
    "number": (Number, fields_of(median=float, mean=float, scale=float) | fields_of(nullable=True, knee=float)),
    "missing": (Missing, {}),
    "cycle": (Cycle, fields_of(seconds=float)),
    "one_hot": (OneHot, fields_of(levels=list) | {"spellings": Field("spellings", list, optional=True)}),
    "target_mean": (TargetMean, fields_of(levels=list, means=list)),
}
_VOCABULARY = fields_of(words=list, pieces=list) | {"idf": Field("idf", "terms")}
_TEXT = fields_of(components=int) | {"weights": Field("weights", "matrix"), "offsets": Field("offsets", "features")}
_COLUMN = fields_of(name=str, decision=str)
_TYPE = fields_of(kind=str, unit=str, per_batch=bool) | fields_of(nullable=True, convention=str)


def write_step(name: str, step: Any) -> Tree:
    if step is None or step == "passthrough":
        return {"name": name, "kind": "passthrough"}
    if type(step) is TableFeatures:
        # The first release would pass over a unit or a convention and misread cells. It refuses an unknown kind.
        plain = all(not column.type.unit and column.type.convention in (None, ".") for column in step.columns_)
        columns = [*map(_write_column, step.columns_)]
        dropped = list(step.dropped_.items())
        state = {"kind": "table" if plain else "table_with_schema", "columns": columns, "dropped": dropped}
    elif not (state := _write_known(step, _SCALERS)):
        names = ", ".join(known.__name__ for known, _ in _SCALERS.values())
        raise InputError(
            f"The step {name!r}, a {type(step).__name__}, cannot be saved. A model file holds TableFeatures and "
            f"{names}. Apply other steps yourself, and save the rest."
        )
    return {"name": name, "parameters": write_parameters(step)} | state


def read_step(tree: Tree, style: Style) -> tuple[str, Any]:
    """Read a step. The first release kept no conventions but `style`, that of the whole training file."""
    if tree["kind"] == "passthrough":
        return tree["name"], "passthrough"
    if tree["kind"] in ("table", "table_with_schema"):
        step = build(TableFeatures, tree["parameters"])
        step.columns_ = [_read_column(column, style) for column in tree["columns"]]
        step.dropped_ = dict(tree["dropped"])
    else:
        kind, fields = _SCALERS[tree["kind"]]
        step = build(kind, tree["parameters"])
        vars(step).update(read_fields(tree, fields, scalar=(), features=(tree["n_features"],)))
    return tree["name"], step


def connect(parts: list[Any]) -> None:
    """Check that each step's output is the next one's input, with names if that was fitted on names."""
    for step, following in pairwise(part for part in parts if part != "passthrough"):
        width = len(step.get_feature_names_out()) if isinstance(step, TableFeatures) else step.n_features_in_
        require(width == getattr(following, "n_features_in_", width), "steps")
        if hasattr(following, "feature_names_in_"):
            step.set_output(transform="pandas")


def _write_known(source: object, table: dict[str, tuple[type, Fields]]) -> Tree:
    found = ((kind, fields) for kind, (known, fields) in table.items() if type(source) is known)
    return next(({"kind": kind} | write_fields(source, fields) for kind, fields in found), {})


def _write_column(column: Column) -> Tree:
    encoders = [_write_text(e) if isinstance(e, Text) else _write_known(e, _ENCODERS) for e in column.encoders]
    assert all(encoders), "Each encoder needs a place in the file format."
    return write_fields(column, _COLUMN) | write_fields(column.type, _TYPE) | {"encoders": encoders}


def _read_column(tree: Tree, style: Style) -> Column:
    first_release = {"convention": style.get(tree["kind"]), "unit": "", "per_batch": True}
    own = ColumnType(**read_fields(first_release | tree, _TYPE))
    require(own.convention in (None, *CONVENTIONS[own.kind]), "convention")
    return Column(type=own, encoders=[*map(_read_encoder, tree["encoders"])], **read_fields(tree, _COLUMN))


def _write_text(text: Text) -> Tree:
    return {"kind": "text"} | write_fields(text.vocabulary, _VOCABULARY) | write_fields(text, _TEXT)


def _read_text(tree: Tree) -> Text:
    for name in ("words", "pieces"):
        require(len({term for term in tree[name] if isinstance(term, str)}) == len(tree[name]) > 0, name)
    terms = len(tree["words"]) + len(tree["pieces"])
    width = len(tree["offsets"])
    vocabulary = Vocabulary(**read_fields(tree, _VOCABULARY, terms=(terms,)))
    text = Text(vocabulary, **read_fields(tree, _TEXT, matrix=(terms, width), features=(width,)))
    require(0 < text.components <= width, "components")
    return text


def _read_encoder(tree: Tree) -> Encoder:
    if tree["kind"] == "text":
        return _read_text(tree)
    kind, fields = _ENCODERS[tree["kind"]]
    encoder = kind(**read_fields(tree, fields))
    levels = getattr(encoder, "levels", [])
    require(len(set(levels)) == len(levels), "levels")
    if spellings := getattr(encoder, "spellings", []):
        require(len(spellings) == len(levels) and all(isinstance(text, str) for text in spellings), "spellings")
    if kind is TargetMean:
        means = np.array(encoder.means, dtype=np.float64)
        require(means.ndim == 2 and len(means) == len(levels) and np.isfinite(means).all(), "means")
    return encoder
