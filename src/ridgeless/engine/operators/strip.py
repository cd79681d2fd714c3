"""One row of tiles of a symmetric operator, for a step of Gauss–Seidel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ridgeless.engine.backends import dispatch
from ridgeless.engine.linalg.tile_products import PlacedTile
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.kernels.spans import length


class Strip:
    """This process's share of K[rows, cols], for one tile of rows and any tiles of columns.

    A Gauss–Seidel step uses it once each way. Tiles that the matrix does not store wait in `room`
    meanwhile, a row of it for each. Those that find none are computed twice.
    """

    def __init__(self, matrix: SymmetricOperator, rows: slice, cols: list[slice], room: Tensor) -> None:
        self._matrix = matrix
        self._tiles = []
        for part in cols:
            tile = matrix.stored_tile(rows, part)
            if tile is not None:
                self._tiles.append(PlacedTile(0, part.start, tile))

        streamed = matrix.group.own_items([part for part in cols if not matrix.is_stored(rows, part)])
        self._rows = matrix.x[rows].held(matrix.kernel, matrix.tile) if streamed else matrix.x[rows]
        for part, space in zip(streamed, room, strict=False):
            out = space[: length(rows) * length(part)].view(length(rows), length(part))
            tile = matrix.compute(self._rows, part, out)
            self._tiles.append(PlacedTile(0, part.start, tile))
        self._unkept_columns = _positions(streamed[len(room) :])

    def times(self, v: Tensor) -> Tensor:
        """Return the strip @ v in float64, where v has a row for each of K's columns."""
        matrix = self._matrix
        out = v.new_zeros(len(self._rows), v.shape[1], dtype=torch.float64)
        matrix.add_products(out, self._tiles, v, matrix.offset)
        if len(self._unkept_columns):
            weights = v[self._unkept_columns.to(v.device, non_blocking=True)]
            out += dispatch.product(matrix.kernel, self._rows, matrix.x[self._unkept_columns], weights, matrix.tile)
        return out

    def add_transposed(self, out: Tensor, v: Tensor) -> None:
        """Add the strip's transpose @ v to `out`, which has a row for each of K's columns."""
        matrix = self._matrix
        # This goes backwards, because the last tiles are still in cache.
        transposed = [tile.transposed() for tile in reversed(self._tiles)]
        matrix.add_products(out, transposed, v, matrix.offset)
        if len(self._unkept_columns):
            image = dispatch.product(matrix.kernel, matrix.x[self._unkept_columns], self._rows, v, matrix.tile)
            out.index_add_(0, self._unkept_columns.to(out.device, non_blocking=True), image)


def _positions(parts: Sequence[slice]) -> Tensor:
    if not parts:
        return torch.arange(0, device="cpu")
    return torch.cat([torch.arange(part.start, part.stop, device="cpu") for part in parts])
