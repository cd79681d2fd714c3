"""What the built-in kernels share: a scale and columns of their own."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ridgeless.errors import InputError, checking_input
from ridgeless.kernels.base import Kernel

Factors = float | tuple[float, ...]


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

    # These are private, so that a subclass may have a `scale` or `columns` with a meaning of its own.
    _scale: Factors | None = field(default=None, init=False, repr=False)
    _columns: tuple[Any, ...] | None = field(default=None, init=False, repr=False)
    _OWN: ClassVar[tuple[str, ...]] = ()  # A subclass names its further arguments here.

    def __init__(self, *, scale: Any = None, columns: Any = None) -> None:
        self._take(scale=scale, columns=columns)

    def __getattr__(self, name: str) -> Any:
        if name in ("scale", "columns", *self._OWN):
            return getattr(self, f"_{name}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in (*self._OWN, "scale", "columns")}

    def with_arguments(self, **changes: Any) -> Self:
        self._require_known(changes)
        twin = copy.copy(self)
        ColumnKernel._take(twin, **changes)
        return twin

    def with_names(self, names: list[str] | None) -> Kernel:
        if not self._has_names():
            return self
        if names is None:
            raise InputError(f"{self} names its columns, and X has no names. Pass a data frame, or give places.")
        places = {name: place for place, name in enumerate(names)}
        if unknown := [name for name in self._columns or () if name not in places]:
            known = ", ".join(map(repr, list(places)[:12])) + ", …" * (len(places) > 12)
            raise InputError(f"{self} names the column {unknown[0]!r}, which X lacks. X has {known}.")
        return self.with_arguments(columns=[places[name] for name in self._columns or ()])

    def to_coordinates(self, x: Tensor) -> Tensor:
        return self._divided(self._picked(x), self._scale, "scale")

    def seen_columns(self) -> tuple[int, ...] | None:
        if self._has_names():
            self.with_names(None)
        return self._columns

    def common_scale(self) -> float | None:
        return None if self._columns or isinstance(self._scale, tuple) else self._scale or 1.0

    def coordinates_key(self) -> object:
        return (self._scale, self._columns) if type(self).to_coordinates is ColumnKernel.to_coordinates else id(self)

    def has_own_scale(self) -> bool:
        return self._scale is not None or self.needs_no_scale()

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self.arguments().items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    @checking_input()
    def _take(self, **arguments: Any) -> None:
        for name, given in arguments.items():
            optional = given is None and name not in self._OWN
            object.__setattr__(self, f"_{name}", None if optional else _checked(name, given))

    def _has_names(self) -> bool:
        return self._columns is not None and isinstance(self._columns[0], str)

    def _picked(self, x: Tensor) -> Tensor:
        if (places := self.seen_columns()) is None:
            return x
        if max(places) >= x.shape[1]:
            raise InputError(f"{self} names a column that X lacks: its places end at {x.shape[1] - 1}.")
        if places == tuple(run := range(places[0], places[0] + len(places))):
            return x[:, run.start : run.stop]
        return x[:, list(places)]

    def _divided(self, x: Tensor, by: Factors | None, name: str) -> Tensor:
        if not isinstance(by, tuple):
            return x / (by or 1.0) if by or self._columns else x
        if len(by) != x.shape[1]:
            raise InputError(f"{self} sees {x.shape[1]} column(s). Give one {name}, or one for each of them.")
        return x * torch.tensor(by, dtype=x.dtype, device=x.device).reciprocal()


# Each argument has its kinds of number, its numbers of axes, whether it may be 0, and words for all that.
_FACTORS = "iuf", (0, 1), False, "a finite number above 0, or one for each column"
_RULES = {
    "scale": _FACTORS,
    "period": _FACTORS,
    "columns": ("iu", (1,), True, "a list of places, counted from 0, or a list of names"),
    "degree": ("iu", (0,), False, "a whole number from 1 up"),
    "coef0": ("iuf", (0,), True, "a finite number from 0 up"),
}


def _checked(name: str, given: Any) -> Any:
    (kinds, shapes, zero, expected) = _RULES[name]
    values = np.asarray(given)
    if values.ndim in shapes and values.size:
        if name == "columns" and all(isinstance(column, str) for column in given):
            return tuple(map(str, given))
        if values.dtype.kind in kinds and np.all((values < math.inf) & (values >= 0 if zero else values > 0)):
            return tuple(values.tolist()) if values.ndim else float(values) if "f" in kinds else int(values)
    raise InputError(f"A kernel's {name} must be {expected}; got {given!r}.")
