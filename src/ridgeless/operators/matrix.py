from collections.abc import Iterator

import torch
from torch import Tensor

from ridgeless.backends.dispatch import product
from ridgeless.backends.points import Points
from ridgeless.backends.tiled import typical_entry
from ridgeless.kernels import Kernel
from ridgeless.linalg.thin import Term, add_products
from ridgeless.linalg.tiles import allocate_triangle, length, spans


class KernelMatrix:
    """The symmetric A = K(points, points) + diag(ridges).

    The first `stored` columns of K's lower triangle are kept, so all of K when `stored` is n. The
    rest, a trailing square, is computed again at each use. Slices begin and end on tile borders.
    Stored tiles hold K less a typical entry, which keeps float32 sums accurate.
    """

    def __init__(
        self, kernel: Kernel, points: Points, ridges: Tensor, tile: int, stored: int = 0, hold: bool = False
    ) -> None:
        """With `hold`, the points are kept in the kernel's coordinates for as long as passes need them."""
        self.kernel = kernel
        self.points = points.held(tile) if hold else points
        self.ridges = ridges
        self.tile = tile
        self.dtype = points.dtype
        self.device = points.device
        self._stored = stored
        self._tiles = allocate_triangle(len(self), tile, stored, self.dtype, self.device)
        self._level = typical_entry(self._compute(slice(0, tile), slice(0, tile))) if stored else 0.0
        for (row, col), storage in self._tiles.items():
            torch.sub(self._compute(slice(row, row + tile), slice(col, col + tile)), self._level, out=storage)
        if stored == len(self):
            self.points = points

    def __len__(self) -> int:
        return len(self.points)

    def kernel_diagonal(self) -> Tensor:
        """K's diagonal, without the ridges."""
        if self._stored == len(self):
            return torch.cat([self._tiles[i, i].diagonal() for i in range(0, len(self), self.tile)]) + self._level
        return torch.cat([self.kernel.diagonal(self.points[part].load()) for part in spans(len(self), self.tile)])

    def block(self, rows: slice, cols: slice) -> Tensor:
        """One tile of A on or below the diagonal, as a new tensor."""
        stored = self._tiles.get((rows.start, cols.start))
        block = self._compute(rows, cols) if stored is None else stored + self._level
        if rows == cols:
            block.diagonal().add_(self.ridges[rows].to(self.dtype))
        return block

    def product(
        self, v: Tensor, rows: slice | None = None, cols: slice | None = None, add_to: Tensor | None = None
    ) -> Tensor:
        """Return A[rows, cols] @ v in float64, by default for all of A, or add it to `add_to`."""
        whole = slice(0, len(self))
        rows, cols = rows or whole, cols or whole
        out = v.new_zeros(length(rows), v.shape[1], dtype=torch.float64) if add_to is None else add_to
        working = v.to(self.dtype)
        add_products(out, list(self._stored_terms(rows, cols)), working, self.tile)
        out += self._level * working.sum(0, dtype=torch.float64)

        streamed = slice(self._stored, len(self))
        i, j = _overlap(rows, streamed), _overlap(cols, streamed)
        if length(i) and length(j):
            x = self.points[i]
            z = x if i == j else self.points[j]
            part = working[_within(j, cols)]
            out[_within(i, rows)] += product(self.kernel, x, z, part, self.tile)
            out[_within(i, rows)] -= self._level * part.sum(0, dtype=torch.float64)

        if length(diagonal := _overlap(rows, cols)):
            out[_within(diagonal, rows)] += self.ridges[diagonal, None] * v[_within(diagonal, cols)]
        return out

    def sampled_product(self, v: Tensor, index: Tensor) -> Tensor:
        """Return A[index, :] @ v in float64, for any rows."""
        out = product(self.kernel, self.points[index], self.points, v, self.tile)
        return out + self.ridges[index, None] * v[index]

    def _compute(self, rows: slice, cols: slice) -> Tensor:
        return self.kernel.tile(self.points[rows].load(), self.points[cols].load())

    def _stored_terms(self, rows: slice, cols: slice) -> Iterator[Term]:
        symmetric = rows == cols
        for i in range(rows.start, rows.stop, self.tile):
            for j in range(cols.start, cols.stop, self.tile):
                if min(i, j) >= self._stored or (symmetric and j > i):
                    break
                tile = self._tiles[i, j] if i >= j else self._tiles[j, i].T
                yield Term(i - rows.start, j - cols.start, tile)
                if symmetric and i != j:  # next, while the tile is still in cache
                    yield Term(j - rows.start, i - cols.start, tile.T)


def _overlap(a: slice, b: slice) -> slice:
    start = max(a.start, b.start)
    return slice(start, max(start, min(a.stop, b.stop)))


def _within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
