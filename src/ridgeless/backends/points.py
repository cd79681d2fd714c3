"""Rows of data, brought into the kernel's coordinates one tile at a time."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.linalg.tiles import spans


@dataclass(frozen=True)
class Points:
    """The rows (source[index] − centre)/bandwidth. Indexing gives a view; `load` does the work."""

    source: Tensor
    centre: Tensor | None  # float64, on `device`; None where `source` is in the kernel's coordinates already
    bandwidth: float
    dtype: torch.dtype
    device: torch.device
    index: Tensor | None = None  # on the CPU

    def __len__(self) -> int:
        return len(self.source if self.index is None else self.index)

    def __getitem__(self, rows: slice | Tensor) -> "Points":
        if self.index is not None:
            return replace(self, index=self.index[rows])
        if isinstance(rows, slice):
            return replace(self, source=self.source[rows])
        return replace(self, index=rows)

    def load(self) -> Tensor:
        rows = self.source
        if self.index is not None:
            rows = rows.index_select(0, self.index.to(rows.device))
        if self.centre is None:
            return rows
        # In float64, before any cast: otherwise an offset in the data would cost its digits.
        rows = rows.to(self.device).to(torch.float64, copy=True)
        return rows.sub_(self.centre).div_(self.bandwidth).to(self.dtype)

    def held(self, tile: int) -> "Points":
        """The same points, converted once and kept in memory."""
        loaded = torch.empty(len(self), self.source.shape[1], dtype=self.dtype, device=self.device)
        for rows in spans(len(self), tile):
            loaded[rows] = self[rows].load()
        return replace(self, source=loaded, centre=None, index=None)
