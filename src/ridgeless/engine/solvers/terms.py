"""The functions that a fit does not penalise: none, the constant, or those and the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.processes import ProcessGroup
from ridgeless.kernels import Laplace
from ridgeless.kernels.spans import spans

# A mixture of standardised columns that is smaller than this is taken for zero.
_COLLINEAR = 1e-10
# A row whose leverage is within this of 1 is the only one to decide some term.
_LEVERAGE_SLACK = 1e-9
_ROWS_AT_ONCE = 4096

Sloped = bool | tuple[int, ...]  # A trend has a slope in no column, in every one, or in those at these places.


@dataclass(frozen=True)
class Terms:
    """The p functions h(x) = [1, x − origin]·mixing, of which the first is 1 if there is a `constant`."""

    constant: bool
    origin: Tensor  # It is empty if there is no linear part.
    mixing: Tensor

    @classmethod
    def plain(cls, points: Points, constant: bool, linear: Sloped) -> "Terms":
        """Take the columns as they are. With a constant they count from the first row, so an offset costs no digits."""
        width = points.width if linear else 0
        zeros = torch.zeros(width, dtype=torch.float64, device=points.device)
        first_row = _shifted_rows(points[:1], zeros)[0]
        identity = torch.eye(1 + width, dtype=torch.float64, device=points.device)
        terms = [0] * constant + [1 + column for column in sloped_columns(linear, width)]
        return cls(constant, origin=first_row * constant, mixing=identity[:, terms])

    @classmethod
    def on(cls, points: Points, constant: bool, linear: Sloped) -> "Terms":
        """Return terms that are orthogonal on these rows, and have the mean square 1 there."""
        plain = cls.plain(points, constant, linear)
        return plain.orthogonal(plain.factor(points), points) if linear else plain

    def __len__(self) -> int:
        return self.mixing.shape[1]

    def agreed(self, group: ProcessGroup) -> "Terms":
        """Take the leader's terms, since round-off may turn each process's own another way."""
        if not len(self.origin):
            return self
        mixing = group.agree(self.mixing.cpu())
        return replace(self, mixing=mixing.to(self.mixing))

    def at(self, points: Points) -> Tensor:
        """Return H, of shape (len(points), p)."""
        return _shifted_rows(points, self.origin) @ self.mixing[1:] + self.mixing[0]

    def function(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the intercept b and the slopes β for which b + x·β = h(x)·weights."""
        mixed = self.mixing @ weights
        return mixed[0] - self.origin @ mixed[1:], mixed[1:]

    def factor(self, points: Points, earlier: Tensor | None = None) -> Tensor:
        """Return the R of [1, x − origin] = QR, over these rows and those of an `earlier` R."""
        factor = self.mixing.new_zeros(len(self.mixing), len(self.mixing)) if earlier is None else earlier
        for rows in spans(len(points), _ROWS_AT_ONCE):
            block = torch.nn.functional.pad(_shifted_rows(points[rows], self.origin), (1, 0), value=1.0)
            factor = torch.linalg.qr(torch.cat([factor, block]), mode="r").R
        return factor

    def orthogonal(self, factor: Tensor, like: Points, least: float = _COLLINEAR) -> "Terms":
        """Mix the columns for the rows of `factor`. Drop what is within the rounding of rows `like` these."""
        factor = factor / factor[0, 0]
        means = factor[0, 1:] * self.constant
        spread = factor[int(self.constant) :, 1:]
        sizes = _norms(spread)
        stored = getattr(like.source, "matrix", like.source)
        precision = torch.float32 if str(stored.dtype).endswith("float32") else torch.float64
        rounding = torch.finfo(precision).eps * ((self.origin + means).abs() + sizes)
        inverse = sizes.reciprocal().where((sizes > rounding) & self.mixing[1:].any(1), 0)
        _, values, turn = torch.linalg.svd(spread * inverse, full_matrices=False)
        noise = (turn * (rounding * inverse)).norm(dim=1)
        kept = values > noise.clamp(min=least)
        directions = inverse[:, None] * turn[kept].T / values[kept]
        linear_terms = torch.cat([-(means @ directions)[None], directions])
        constant_term = self.mixing[:, : int(self.constant)]
        return replace(self, mixing=torch.cat([constant_term, linear_terms], dim=1))


def sloped_columns(linear: Sloped, width: int) -> Sequence[int]:
    return linear if isinstance(linear, tuple) else range(width if linear else 0)


def linear_part(points: Points, slopes: Tensor) -> Tensor:
    """Return x·β, which is zero if the slopes have no rows."""
    return _shifted_rows(points, slopes.new_zeros(len(slopes))) @ slopes


def is_alone(basis: Tensor) -> Tensor:
    """Say for each row of an orthogonal H whether the others leave its trend open, so that it cannot be left out."""
    return basis.square().sum(1) > (1 - _LEVERAGE_SLACK) * len(basis)


def _shifted_rows(points: Points, origin: Tensor) -> Tensor:
    """Return x − origin in the user's own coordinates, which are those of a kernel with no scale."""
    if not len(origin):
        return origin.new_zeros(len(points), 0)
    return replace(points, centre=origin, dtype=torch.float64).load(Laplace())


def _norms(columns: Tensor) -> Tensor:
    """Dividing by the peak keeps the squares in range."""
    peak = torch.nn.functional.pad(columns.abs(), (0, 0, 0, 1), value=1e-300).amax(0)
    return (columns / peak).norm(dim=0) * peak
