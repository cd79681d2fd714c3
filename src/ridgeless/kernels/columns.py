"""What the built-in kernels share: a scale and columns of their own."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ridgeless.errors import InputError, checking_input
from ridgeless.kernels.base import Kernel
from ridgeless.kernels.constraints import plain_or_bounded

Factors = float | tuple[float, ...]
Directions = tuple[tuple[float, ...], ...]

_MOST_NAMES_SHOWN = 12
# Directions that were copied from a printed kernel are orthonormal to within this.
_ORTHONORMAL_TOL = 0.01


@dataclass(frozen=True, init=False)
class ColumnKernel(Kernel):
    """A kernel with a scale and columns of its own.

    Parameters
    ----------
    scale : float or sequence of float, optional
        Divides the columns, after the estimator's bandwidth: one number, or one for each column that the
        kernel sees. The default is 1. If a scale is given, ``bandwidth="auto"`` is 1.
    columns : sequence of int or of str, optional
        The columns that the kernel sees: their places, from 0, or their names in a data frame. The default is all.
    """

    scale: Factors | None = field(default=None, init=False, repr=False)
    columns: tuple[Any, ...] | None = field(default=None, init=False, repr=False)
    rotate: bool | Directions | None = field(default=None, init=False, repr=False)
    # A subclass names its further arguments here.
    _REQUIRED_ARGUMENTS: ClassVar[tuple[str, ...]] = ()
    _OPTIONAL_ARGUMENTS: ClassVar[tuple[str, ...]] = ("scale", "columns")

    def __init__(self, *, scale: Any = None, columns: Any = None) -> None:
        self._set_arguments(scale=scale, columns=columns)

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self._REQUIRED_ARGUMENTS, *self._OPTIONAL_ARGUMENTS)}

    def with_arguments(self, **changes: Any) -> Self:
        self._require_known(changes)
        twin = copy.copy(self)
        ColumnKernel._set_arguments(twin, **changes)
        return twin

    def with_names(self, names: list[str] | None) -> Kernel:
        if not self._has_names():
            return self
        if names is None:
            raise InputError(f"{self} names its columns, and X has no names. Pass a data frame, or give places.")
        places = {name: place for place, name in enumerate(names)}
        wanted = self.columns or ()
        for name in wanted:
            if name not in places:
                known = ", ".join(map(repr, list(places)[:_MOST_NAMES_SHOWN]))
                more = ", …" if len(places) > _MOST_NAMES_SHOWN else ""
                raise InputError(f"{self} names the column {name!r}, which X lacks. X has {known}{more}.")
        return self.with_arguments(columns=[places[name] for name in wanted])

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self._divided(self._rotated(self._picked(x)), self.scale, "scale")

    def seen_columns(self) -> tuple[int, ...] | None:
        if self._has_names():
            self.with_names(None)  # This raises the error that X has no names.
        return self.columns

    def common_scale(self) -> float | None:
        if self.columns or isinstance(self.scale, tuple) or isinstance(self.rotate, tuple):
            return None
        return self.scale or 1.0

    def coordinates_key(self) -> object:
        if type(self).to_coordinates is ColumnKernel.to_coordinates:
            return self.scale, self.columns, self.rotate
        return id(self)

    def has_own_scale(self) -> bool:
        return self.scale is not None or self.needs_no_scale()

    def __repr__(self) -> str:
        given = {name: value for name, value in self.arguments().items() if value is not None}
        words = (repr(value) if isinstance(value, Kernel) else f"{name}={value!r}" for name, value in given.items())
        return f"{type(self).__name__}({', '.join(words)})"

    @checking_input()
    def _set_arguments(self, **arguments: Any) -> None:
        for name, given in arguments.items():
            left_out = given is None and name not in self._REQUIRED_ARGUMENTS
            object.__setattr__(self, name, None if left_out else _checked(name, given))

    def _has_names(self) -> bool:
        return self.columns is not None and isinstance(self.columns[0], str)

    def _picked(self, x: Tensor) -> Tensor:
        places = self.seen_columns()
        if places is None:
            return x
        if max(places) >= x.shape[1]:
            raise InputError(f"{self} names a column that X lacks: its places end at {x.shape[1] - 1}.")
        start = places[0]
        stop = start + len(places)
        if places == tuple(range(start, stop)):
            return x[:, start:stop]
        return x[:, list(places)]

    def _rotated(self, x: Tensor) -> Tensor:
        if not isinstance(self.rotate, tuple):
            return x
        if not isinstance(x, Tensor) or len(self.rotate) != x.shape[1]:
            raise InputError(f"{self} has {len(self.rotate)} directions, and must see as many dense columns.")
        return x @ torch.tensor(self.rotate, dtype=x.dtype, device=x.device).T

    def _divided(self, x: Tensor, by: Factors | None, name: str) -> Tensor:
        if by is None:
            return x / 1.0 if self.columns else x  # Picked columns may be a view, which would keep all of x alive.
        if not isinstance(by, tuple):
            return x / by
        if len(by) != x.shape[1]:
            raise InputError(f"{self} sees {x.shape[1]} column(s). Give one {name}, or one for each of them.")
        return x * torch.from_numpy(1 / np.array(by)).to(x.device, x.dtype)


class _Rule(NamedTuple):
    """What an argument may be."""

    dtype_kinds: str
    ndims: tuple[int, ...]
    allows_zero: bool
    wording: str

    def admits(self, values: NDArray[Any]) -> bool:
        if values.dtype.kind not in self.dtype_kinds:
            return False
        large_enough = values >= 0 if self.allows_zero else values > 0
        return bool(np.all(large_enough & (values < math.inf)))


_FACTORS = _Rule("iuf", (0, 1), allows_zero=False, wording="a finite number above 0, or one for each column")
_RULES = {
    "scale": _FACTORS,
    "period": _FACTORS,
    "columns": _Rule("iu", (1,), allows_zero=True, wording="a list of places, counted from 0, or a list of names"),
    "degree": _Rule("iu", (0,), allows_zero=False, wording="a whole number from 1 up"),
    "coef0": _Rule("iuf", (0,), allows_zero=True, wording="a finite number from 0 up"),
}


def _checked(name: str, given: Any) -> Any:
    """Return the argument as a plain number or a tuple, so that kernels can be compared and hashed."""
    if name == "rotate":
        return _checked_directions(given)
    rule = _RULES[name]
    values = np.asarray(given)
    if values.ndim in rule.ndims and values.size:
        if name == "columns" and all(isinstance(column, str) for column in given):
            return tuple(map(str, given))
        if rule.admits(values):
            number: Any = plain_or_bounded if "f" in rule.dtype_kinds else int
            return tuple(map(number, given)) if values.ndim else number(given)
    raise InputError(f"A kernel's {name} must be {rule.wording}; got {given!r}.")


def _checked_directions(given: Any) -> bool | Directions | None:
    if isinstance(given, bool | np.bool_):
        return bool(given) or None
    rows = np.asarray(given)
    is_square = rows.dtype.kind in "iuf" and rows.ndim == 2 and 0 < len(rows) == rows.shape[1]
    if not (is_square and np.allclose(rows @ rows.T, np.eye(len(rows)), atol=_ORTHONORMAL_TOL)):
        raise InputError(f"A kernel's rotate must be True, False or a matrix with orthonormal rows; got {given!r}.")
    return tuple(map(tuple, rows.astype(np.float64).tolist()))
