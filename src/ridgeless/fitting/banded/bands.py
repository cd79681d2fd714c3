"""The terms' matrices on one split. For given weights, one eigendecomposition then serves all ridges and targets.

Everything is scaled by the roots of the rows' weights, and the trend's part is projected out.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.study import Study
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.scaled import ScaledKernel

# Terms of low rank, such as linear ones, are decomposed within their joint range, if that has this share of the rows.
_LOW_RANK_SHARE = 0.7
_RANK_TOL = 1e-12
# A row with less than this left of 1 − leverage cannot be left out.
_LEAST_PIVOT = 1e-14


class Bands:
    def __init__(self, study: Study, terms: list[ScaledKernel], split: Split) -> None:
        train = split.train
        self.split = split
        self.roots = train.weights.sqrt()[:, None]
        trend, triangle = torch.linalg.qr(study.basis(train, train) * self.roots)
        self.freedom = len(train) - trend.shape[1]
        targets = train.targets * self.roots
        self.targets = targets - trend @ (trend.T @ targets)
        self.trend = trend
        self.leverages = trend.square().sum(1, keepdim=True)
        if split.test is not None:
            # A test row's trend is this matrix times what the kernel leaves of the training targets.
            reach = torch.linalg.solve_triangular(triangle, study.basis(train, split.test), upper=True, left=False)
            self.test_targets = split.test.targets - reach @ (trend.T @ targets)

        self.grams = []
        self.crosses = []
        for term in terms:
            gram = study.gram(term, train, train).mul_(self.roots).mul_(self.roots.T)
            along = trend.T @ gram
            if split.test is not None:
                cross = study.gram(term, split.test, train).mul_(self.roots.T).sub_(reach @ along)
                self.crosses.append(cross - cross @ trend @ trend.T)
            gram.addmm_(trend, along, alpha=-1)
            self.grams.append(gram.addmm_(gram @ trend, trend.T, alpha=-1))
        self.levels = torch.stack([gram.diagonal().mean() for gram in self.grams]).clamp(min=0).cpu()

        self.range = _joint_range(self.grams)
        self.coordinates = self.targets
        self.outside = torch.zeros_like(self.targets)
        if self.range is not None:
            self.grams = [self.range.T @ gram @ self.range for gram in self.grams]
            self.crosses = [cross @ self.range for cross in self.crosses]
            self.coordinates = self.range.T @ self.targets
            self.outside = self.targets - self.range @ self.coordinates

    def decomposed(self, weights: Tensor) -> "Decomposition":
        values, vectors = torch.linalg.eigh(_mixed(self.grams, weights))
        return Decomposition(self, weights, values.clamp(min=0)[:, None], vectors, vectors.T @ self.coordinates)


@dataclass(frozen=True)
class Decomposition:
    """Its methods take some of the targets, and a ridge above 0 for each."""

    bands: Bands
    weights: Tensor
    values: Tensor
    vectors: Tensor
    targets: Tensor  # They are in the eigenvectors' coordinates.

    def likeliest(self, ridges: Tensor) -> Tensor:
        """Return for each target the place of the ridge with the highest marginal likelihood."""
        bands = self.bands
        gains = ridges / (self.values + ridges)
        energies = gains.T @ self.targets.square() + bands.outside.square().sum(0)
        return (bands.freedom * energies.log() - gains.log().sum(0)[:, None]).nan_to_num(0, 0, 0).argmin(0)

    def residuals(self, columns: Tensor, ridges: Tensor) -> Tensor:
        """Return the scored rows' left-out residuals. Float32 is enough to tell candidates apart."""
        bands = self.bands
        gains = ridges / (self.values + ridges)
        if bands.split.test is not None:
            scores = matmul(self._to_test, (self.targets[:, columns] / (self.values + ridges)).float())
            return bands.test_targets[:, columns] - scores
        distinct, places = ridges.unique(return_inverse=True)
        pivots = self._squares @ (distinct / (self.values + distinct)) + self._pivots_outside
        factors = (pivots * bands.roots).reciprocal().masked_fill_(pivots < _LEAST_PIVOT, 0)
        inside = matmul(self._at_rows_in_float32, (gains * self.targets[:, columns]).float())
        return (inside + bands.outside[:, columns]).mul_(factors[:, places])

    def coef(self, columns: Tensor, ridges: Tensor) -> Tensor:
        inside = self._at_rows @ (self.targets[:, columns] / (self.values + ridges))
        coef = inside + self.bands.outside[:, columns] / ridges
        trend = self.bands.trend  # Along it, a small ridge has magnified the round-off.
        return (coef - trend @ (trend.T @ coef)) * self.bands.roots

    @cached_property
    def _at_rows(self) -> Tensor:
        return self.vectors if self.bands.range is None else self.bands.range @ self.vectors

    @cached_property
    def _at_rows_in_float32(self) -> Tensor:
        return self._at_rows.float().contiguous()

    @cached_property
    def _squares(self) -> Tensor:
        return self._at_rows.square()

    @cached_property
    def _pivots_outside(self) -> Tensor:
        return 1 - self.bands.leverages - self._squares.sum(1, keepdim=True)

    @cached_property
    def _to_test(self) -> Tensor:
        return (_mixed(self.bands.crosses, self.weights) @ self.vectors).float()


def _mixed(matrices: list[Tensor], weights: Tensor) -> Tensor:
    total = torch.zeros_like(matrices[0])
    for matrix, weight in zip(matrices, weights.tolist(), strict=True):
        total.add_(matrix, alpha=weight)
    return total


def _joint_range(grams: list[Tensor]) -> Tensor | None:
    """Return an orthonormal basis, from a pivoted Cholesky factor, or None if the rank is not low."""
    peaks = torch.stack([gram.diagonal().max() for gram in grams])
    total = _mixed(grams, peaks.reciprocal().where(peaks > 0, 0))
    factor, pivots, rank, _ = dpstrf(total.cpu().numpy().T, tol=_RANK_TOL, lower=True, overwrite_a=True)
    if not 0 < rank <= _LOW_RANK_SHARE * len(total):
        return None
    columns = total.new_tensor(factor[:, :rank]).tril_()
    return torch.linalg.qr(columns[torch.from_numpy(pivots.argsort())]).Q
