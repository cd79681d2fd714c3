"""Kernels whose values are given, and are not computed from rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.errors import InputError
from ridgeless.kernels.base import Kernel

# A row's number is two digits in this base, so that every precision holds it exactly.
_BASE = 1024


@dataclass(frozen=True)
class Precomputed(Kernel):
    """A row is its kernel values with all the training rows, and a centre is a row of the identity, which picks one."""

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        self.refuse()

    def to_coordinates(self, x: Tensor) -> Tensor:
        self.refuse()

    def refuse(self, action: str = "give return_std, or anything else that compares new rows") -> NoReturn:
        raise InputError(
            f"A model with kernel='precomputed' has neither rows nor a formula, so it cannot {action}. "
            "Fit the rows themselves, with a built-in kernel or a subclass of Kernel."
        )


@dataclass(frozen=True)
class ByRowNumber(Kernel):
    """A point is a row's number, `as_digits`. `entries` gives a new block of K for two arrays of numbers."""

    entries: Callable[[Any, Any], Any]

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        rows = as_numbers(x.cpu().numpy())
        columns = as_numbers(z.cpu().numpy())
        block = self.entries(rows, columns)
        return torch.from_numpy(np.ascontiguousarray(block)).to(x)

    def has_own_scale(self) -> bool:
        return True


def as_digits(numbers: Any) -> Any:
    return np.column_stack(np.divmod(numbers, _BASE)).astype(np.float64)


def as_numbers(digits: Any) -> Any:
    return digits.astype(np.int64) @ [_BASE, 1]


def block_of(matrix: Any, rows: Any, columns: Any) -> Any:
    """Copy the entries of an array or a CSR array at these rows and columns."""
    i = as_slice(rows)
    j = as_slice(columns)
    block = matrix[i, j] if isinstance(i, slice) or isinstance(j, slice) else matrix[np.ix_(i, j)]
    return block.toarray() if sparse.issparse(block) else np.array(block)


def as_slice(index: Any) -> Any:
    """Consecutive rows need no gathering."""
    if len(index) and (np.diff(index) == 1).all():
        return slice(index[0], index[-1] + 1)
    return index
