"""The design matrix: the basis at the training rows. It is computed a strip of rows at a time."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ridgeless.engine.backends import dispatch, low_dimensional
from ridgeless.engine.backends.points import Points
from ridgeless.engine.centres.basis import Basis
from ridgeless.engine.centres.cost import BATCH_TILES, Scheme
from ridgeless.engine.context import Context
from ridgeless.engine.linalg.tiles import allocate
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.spans import length, spans

# The compiled loop pads its sums, so with fewer terms than this the tiles are quicker.
_LEAST_FUSED_FOLD = 3
# The normal matrix is accumulated in bands, each as far as the diagonal.
_BAND_ROWS = 512


class Design:
    """The matrix A whose rows are the basis at the points, with their weights W and their targets y.

    Each process of a group takes a share of the rows, and every result is summed over the group.
    """

    def __init__(
        self, basis: Basis, points: Points, weights: Tensor, targets: Tensor, scheme: Scheme, context: Context
    ) -> None:
        own = context.group.own_span(slice(0, len(points)))
        self._basis = basis
        self._scheme = scheme
        self._context = context
        self._points = points[own]
        self._weights = weights[own, None]
        self._targets = targets[own]
        self._centres = {dtype: basis.held(dtype, scheme.tile) for dtype in {scheme.dtype, torch.float64}}
        self._stored: Tensor | None = None
        if scheme.stored:
            m = len(basis.centres)
            stored = allocate(length(own) * m, scheme.dtype, points.device).view(-1, m)
            for rows in spans(len(stored), scheme.tile):
                self._strip(rows, scheme.dtype, stored[rows])
            self._stored = stored

    def sketch(self) -> tuple[Tensor, Tensor]:
        """Return the lower triangle of BᵀB, and BᵀS√W y, for B = S√W A.

        S adds up `fold` random strips at a time, each row with a random sign (after Díaz et al., arXiv:2304.12465).
        So BᵀB is near AᵀWA at a `fold`th of the cost, and equal to it when nothing is folded.
        """
        size = len(self._basis)
        fold = self._scheme.fold
        m = len(self._basis.centres)
        # A sketch only guides the iteration, so it needs no more digits than a pass has.
        dtype = self._scheme.dtype if fold > 1 else torch.float64
        basis = replace(self._basis, root=self._basis.root.to(dtype))
        strips = spans(len(self._points), self._scheme.tile)
        gram = self._targets.new_zeros(size, size)
        rhs = self._targets.new_zeros(size, self._targets.shape[1])
        order = self._context.rng.permutation(len(strips))
        parts = math.ceil(len(strips) / fold)
        for part in range(parts):
            folded, targets = self._fold([strips[position] for position in order[part::parts]])
            columns = basis.combine(*folded.to(dtype).T.tensor_split([m]))
            rhs += columns @ targets.to(dtype)
            for band in spans(size, _BAND_ROWS):
                gram[band, : band.stop] += matmul(columns[band], columns[: band.stop].T)
        return self._context.group.sum(gram), self._context.group.sum(rhs)

    def product(self, theta: Tensor, dtype: torch.dtype, less_targets: bool) -> tuple[Tensor, Tensor]:
        """Return AᵀW e and each column's eᵀW e, for e = A θ, or A θ − y. That is one pass over the rows."""
        basis = self._basis
        fused = self._fuses(dtype, theta.shape[1])
        coef, trend = basis.split(theta)
        if not fused:  # A strip is shifted, so its terms have their own weights.
            trend = theta[len(coef) :]
        image = torch.zeros_like(coef)
        totals = torch.zeros_like(trend)
        squares = coef.new_zeros(coef.shape[1])
        working = coef.to(dtype)
        room = None if fused else self._room(dtype)
        for rows in spans(len(self._points), self._scheme.tile * (BATCH_TILES if fused else 1)):
            terms = basis.terms.at(self._points[rows])
            base = terms @ trend
            if less_targets:
                base -= self._targets[rows]
            errors, part = self._there_and_back(rows, working, base, room)
            weighted = errors * self._weights[rows]
            image += part
            totals += terms.T @ weighted
            squares += (weighted * errors).sum(0)
        if fused:  # Its products are not shifted.
            image.addr_(basis.shift, totals[:1].sum(0), alpha=-1)
        image = basis.combine(image, totals)
        both = self._context.group.sum(torch.cat([image, squares[None]]))
        return both[:-1], both[-1]

    def _there_and_back(self, rows: slice, coef: Tensor, base: Tensor, room: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return e = base + K α for these rows, and KᵀW e. With `room` K is a strip, and otherwise it is fused."""
        kernel = self._basis.kernel
        tile = self._scheme.tile
        dtype = coef.dtype
        centres = self._centres[dtype]
        weights = self._weights[rows]
        if room is not None:
            strip = self._strip(rows, dtype, room)
            errors = base + matmul(strip, coef)
            return errors, matmul(strip.T, (errors * weights).to(dtype))
        x = replace(self._points[rows], dtype=dtype).held(kernel, length(rows))
        if x.device.type == "cpu":
            return low_dimensional.there_and_back(kernel, x, centres, coef, base, weights, tile)
        errors = base + dispatch.product(kernel, x, centres, coef, tile) if coef.any() else base
        return errors, dispatch.product(kernel, centres, x, errors * weights, tile)

    def _fold(self, strips: list[slice]) -> tuple[Tensor, Tensor]:
        """Add up the strips of √W times the shifted K and the terms, and those of √W y, with random signs."""
        basis = self._basis
        dtype = self._scheme.dtype
        m = len(basis.centres)
        height = max(map(length, strips))
        fused = len(strips) >= _LEAST_FUSED_FOLD and self._fuses_on_cpu(1)
        folded = self._targets.new_zeros(height, len(basis))
        targets = self._targets.new_zeros(height, self._targets.shape[1])
        room = self._room(dtype)
        for batch in spans(len(strips), BATCH_TILES):
            pending = []
            for rows in strips[batch]:
                signs = torch.from_numpy(self._context.rng.choice([-1.0, 1.0], (length(rows), 1)))
                factors = signs.to(folded.device) * self._weights[rows].sqrt()
                top = slice(length(rows))
                targets[top].addcmul_(self._targets[rows], factors)
                folded[top, m:] += factors * basis.terms.at(self._points[rows])
                if fused:
                    pending.append((replace(self._points[rows], dtype=dtype), factors))
                else:
                    folded[top, :m].addcmul_(self._strip(rows, dtype, room), factors)
            if pending:
                sums = low_dimensional.folded(basis.kernel, pending, self._centres[dtype])
                folded[: len(sums), :m] += sums
        if fused:
            constant_term = folded[:, m : m + 1].sum(1)
            folded[:, :m].addr_(constant_term, basis.shift, alpha=-1)
        return folded, targets

    def _strip(self, rows: slice, dtype: torch.dtype, room: Tensor) -> Tensor:
        """Return K[rows] less the shift. It is written into `room`, unless it is stored."""
        if self._stored is not None and self._stored.dtype == dtype:
            return self._stored[rows]
        kernel = self._basis.kernel
        tile = self._scheme.tile
        strip = room[: length(rows)]
        x = replace(self._points[rows], dtype=dtype).held(kernel, tile)
        for cols in spans(strip.shape[1], tile):
            block = dispatch.tile(kernel, x, self._centres[dtype][cols])
            torch.sub(block, self._basis.shift[cols].to(dtype), out=strip[:, cols])
        return strip

    def _room(self, dtype: torch.dtype) -> Tensor:
        height = min(self._scheme.tile, len(self._points))
        return self._targets.new_empty(height, len(self._basis.centres), dtype=dtype)

    def _fuses(self, dtype: torch.dtype, columns: int) -> bool:
        """Say whether fused products take the place of a strip that is used twice."""
        if self._stored is not None and self._stored.dtype == dtype:
            return False
        on_gpu = dtype == torch.float32 and dispatch.fuses_on_gpu(self._basis.kernel, self._points)
        return on_gpu or self._fuses_on_cpu(columns)

    def _fuses_on_cpu(self, columns: int) -> bool:
        return dispatch.fuses_on_cpu(self._basis.kernel, self._points, len(self._points), columns)
