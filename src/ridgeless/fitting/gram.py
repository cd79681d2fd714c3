"""kernel="precomputed": each example becomes its row's number, and the kernel looks the entries up."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.errors import InputError
from ridgeless.fitting.rows import Array, Examples, first_copies
from ridgeless.kernels.precomputed import ByRowNumber, as_digits, as_numbers, block_of

_TILE = 256
# K may differ from its transpose by this share of its largest entry, as it does after a product in float32.
_MAX_ASYMMETRY = 1e-5


@dataclass(frozen=True, eq=False)
class Gram:
    """The caller's kernel matrix, with the rows of the examples and all its columns."""

    matrix: Any
    columns: Array  # Each example has this column.

    @classmethod
    def of(cls, examples: Examples) -> "Gram":
        shape = (len(examples.kept), examples.x.shape[1])
        if shape[0] != shape[1]:
            raise InputError(f"With kernel='precomputed', X must be the square kernel matrix; got shape {shape}.")
        gram = cls(examples.x, np.flatnonzero(examples.kept))
        gram.require_symmetry()
        return gram

    @property
    def kernel(self) -> ByRowNumber:
        return ByRowNumber(self.entries)

    def entries(self, i: Array, j: Array) -> Array:
        return block_of(self.matrix, i, self.columns[j])

    def numbered(self, examples: Examples) -> Examples:
        """Examples with the same kernel values are copies of one row, so they get one number."""
        return replace(examples, x=as_digits(first_copies(self.matrix)))

    def centres(self, digits: Array) -> Any:
        """Return the numbered rows as centres of the `Precomputed` kernel."""
        columns = self.columns[as_numbers(digits)]
        n = len(digits)
        return sparse.csr_array((np.ones(n), columns, np.arange(n + 1)), shape=(n, self.matrix.shape[1]))

    def require_symmetry(self) -> None:
        allowed = _MAX_ASYMMETRY * max(self.matrix.max(), -self.matrix.min())
        n = len(self.columns)
        parts = np.split(np.arange(n), range(_TILE, n, _TILE))
        for count, i in enumerate(parts, 1):
            for j in parts[:count]:
                gaps = np.abs(self.entries(i, j).astype(np.float64) - self.entries(j, i).T)
                if gaps.max() > allowed:
                    a, b = np.unravel_index(gaps.argmax(), gaps.shape)
                    row = self.columns[i[a]]
                    column = self.columns[j[b]]
                    raise InputError(
                        f"With kernel='precomputed', X must be symmetric, but X[{row}, {column}] and "
                        f"X[{column}, {row}] differ by {gaps.max():.3g}. Give the training rows' kernel matrix."
                    )
