"""Copy attributes to and from a file's fields, whose names stay fixed when the code's change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.storage.container import Tree

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Field:
    attribute: str
    holds: Any  # A type, or for an array the names of the shapes that it may have.
    optional: bool = False  # The attribute may be absent.
    nullable: bool = False  # It may be None.
    finite: bool = True


Fields = dict[str, Field]


def fields_of(nullable: bool = False, **types: type) -> Fields:
    """Return fields that are named as their attributes are."""
    return {name: Field(name, holds, nullable=nullable) for name, holds in types.items()}


def write_fields(source: object, fields: Fields) -> Tree:
    return {
        name: getattr(source, field.attribute)
        for name, field in fields.items()
        if not field.optional or hasattr(source, field.attribute)
    }


def read_fields(tree: Tree, fields: Fields, **shapes: Shape) -> dict[str, Any]:
    """Check the fields, and return their values by attribute."""
    found = {name: field for name, field in fields.items() if name in tree or not field.optional}
    for name, field in found.items():
        if not (field.nullable if tree[name] is None else _fits(tree[name], field, shapes)):
            raise InputError(f"{name!r} has the wrong type, shape or values")
    return {field.attribute: tree[name] for name, field in found.items()}


def require(condition: object, name: str) -> None:
    if not condition:
        raise InputError(f"{name!r} does not agree with the rest")


def _fits(value: Any, field: Field, shapes: dict[str, Shape]) -> bool:
    if isinstance(field.holds, str):
        if not (sparse.issparse(value) or isinstance(value, np.ndarray | float | int)):
            return False
        if np.shape(value) not in [shapes[name] for name in field.holds.split(" or ")]:
            return False
    elif not isinstance(value, int | float if field.holds is float else field.holds):
        return False
    elif field.holds is not float:
        return True
    return not field.finite or bool(np.isfinite(value.data if sparse.issparse(value) else value).all())


INPUTS = {
    "n_features": Field("n_features_in_", int),
    "feature_names": Field("feature_names_in_", "features", optional=True, finite=False),
}
