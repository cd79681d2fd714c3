"""The user's rows, read one tile at a time."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ridgeless.engine.backends.integer import IntegerRows
from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import by_spans
from ridgeless.kernels.sparse import SparseRows

# Sparse rows up to this wide are quicker as dense tiles. Wider ones are never expanded.
MOST_DENSE_COLUMNS = 256
# A CPU converts this many values at a time, so that the float64 copies stay in its cache.
_VALUES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Points:
    """The rows source[index] − centre. Indexing gives a view, and `load` brings them into a kernel's coordinates."""

    source: Tensor | SparseRows
    centre: Tensor | None  # It is None for wide sparse rows, and for rows that are `held` in a kernel's coordinates.
    dtype: torch.dtype
    device: torch.device
    index: Tensor | None = None  # It stays on the CPU.
    integers: IntegerRows | None = None  # These are the same rows as whole numbers, if they are held so.
    rounded: bool = False  # They load with float16's digits, so that tensor cores need one product for them.

    @classmethod
    def of(cls, x: Any, kernel: ScaledKernel, device: torch.device) -> "Points":
        """Wrap an array or a CSR array. For a stationary kernel the rows are centred, which keeps their norms small."""
        source: Tensor | SparseRows
        if sparse.issparse(x):
            source = SparseRows(x)
            index = torch.arange(x.shape[0], device="cpu")
            if x.shape[1] > MOST_DENSE_COLUMNS:
                return cls(source, None, torch.float64, device, index)
        else:
            with warnings.catch_warnings():  # Points are only ever read.
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")
                source = torch.from_numpy(x)
            index = None
        scale = kernel.common_scale() or kernel.bandwidth
        centre = _centre(x, scale) if kernel.is_stationary() else np.zeros(x.shape[1])
        return cls(source, torch.from_numpy(centre).to(device), torch.float64, device, index)

    def __len__(self) -> int:
        return len(self.source if self.index is None else self.index)

    def __getitem__(self, rows: slice | Tensor) -> "Points":
        integers = self.integers[rows] if self.integers else None
        if self.index is not None:
            return replace(self, index=self.index[rows], integers=integers)
        if isinstance(rows, slice):
            return replace(self, source=self.source[rows], integers=integers)
        return replace(self, index=rows, integers=integers)

    @property
    def stays_sparse(self) -> bool:
        return isinstance(self.source, SparseRows) and self.centre is None

    @property
    def is_rounded(self) -> bool:
        return self.rounded or (self.integers is not None and not self.integers.exact)

    @property
    def width(self) -> int:
        """The number of columns, or of as many dense ones as cost about what a sparse row does."""
        if isinstance(self.source, SparseRows) and self.centre is None:
            return 4 * MOST_DENSE_COLUMNS + 8 * self.source.matrix.nnz // len(self.source)
        return self.source.shape[1]

    def with_rows(self, x: Any) -> "Points":
        """Wrap other rows, dense or sparse, with the same centre."""
        if self.stays_sparse or sparse.issparse(x):
            rows = SparseRows(sparse.csr_array(x))
            return replace(self, source=rows, index=torch.arange(len(rows), device="cpu"))
        # `load` widens a tile at a time, so rows that torch can read as they lie need no copy.
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        x = np.require(x, dtype, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY"])
        if min(x.strides) < 0:
            x = x.copy()
        return replace(self, source=torch.from_numpy(x), index=None)

    def load(self, kernel: Kernel) -> Any:
        """Return the rows as `kernel.tile` takes them: a tensor, or `SparseRows` if they stay sparse."""
        if self.centre is None or self.device.type != "cpu":
            return self.load_at_once(kernel)
        size = math.ceil(_VALUES_AT_ONCE / self.width)
        return by_spans(lambda rows: self[rows].load_at_once(kernel), len(self), size)

    def load_at_once(self, kernel: Kernel) -> Any:
        rows: Any = self.source
        if isinstance(rows, SparseRows):
            if self.index is not None:
                rows = rows[self.index]
            rows = SparseRows(rows.matrix.astype(np.float64))
            if self.centre is None:
                rows = kernel.to_coordinates(rows)
                return replace(rows, dtype=self.dtype, device=self.device)
            rows = torch.from_numpy(rows.matrix.toarray())
        elif self.index is not None:
            rows = rows.index_select(0, self.index.to(rows.device, non_blocking=True))
        if self.centre is None:
            return rows
        # This happens in float64, before any cast. Otherwise an offset in the data would cost its digits.
        rows = rows.to(self.device).to(torch.float64, copy=True).sub_(self.centre)
        rows = kernel.to_coordinates(rows).to(self.dtype)
        if self.rounded:
            scale = float16_scale(rows)
            rows = rows.div(scale).half().mul(scale)
        return rows

    def load_dense(self, kernel: Kernel) -> Tensor:
        """Load the rows, and turn those that stay sparse into a dense sketch with about the same distances."""
        rows = self.load(kernel)
        if isinstance(rows, SparseRows):
            sketch = rows.folded(MOST_DENSE_COLUMNS).matrix.toarray()
            return torch.from_numpy(sketch).to(self.device, self.dtype)
        return rows

    def held(self, kernel: Kernel, tile: int) -> "Points":
        """Convert the rows once and keep them in memory, for this kernel alone. Sparse ones are left as they are."""
        already_held = self.integers or (self.centre is None and self.index is None)
        if already_held or isinstance(self.source, SparseRows):
            return self
        loaded = by_spans(lambda rows: self[rows].load(kernel), len(self), tile)
        return replace(self, source=loaded, centre=None, index=None)


def float16_scale(rows: Tensor) -> Tensor:
    """Return for each row, with shape (n, 1), a power of two that brings it well within float16's range."""
    peaks = rows.abs().amax(1, keepdim=True).clamp_(min=2.0**-60)
    return peaks.log2_().ceil_().sub_(12).exp2_()


def evenly_spaced(items: Any, count: int) -> Any:
    """Take at most `count` of the items."""
    total = items.shape[0] if hasattr(items, "shape") else len(items)  # A sparse array has no len.
    return items[:: math.ceil(total / count)]


def _centre(x: Any, scale: float) -> Any:
    """Take a trimmed mean, except in columns where subtracting it would erase the digits of smaller values."""
    sample = evenly_spaced(x, 256)
    if sparse.issparse(sample):
        sample = sample.toarray()
    sample = np.sort(sample, axis=0)
    trimmed = len(sample) // 10
    centre = sample[trimmed : len(sample) - trimmed].mean(0, dtype=np.float64)
    for column in np.flatnonzero(np.abs(centre) > 1e4 * scale):
        if abs(x[:, [column]]).min() < abs(centre[column]) / 2:
            centre[column] = 0
    return centre
