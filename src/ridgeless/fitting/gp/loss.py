"""The likelihood of numeric targets that share a kernel's shape."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ridgeless.engine.problem import standardise
from ridgeless.errors import InputError
from ridgeless.fitting.gp.rows import LikelihoodRows
from ridgeless.fitting.learning.gaussian import gaussian_loss, separate_gaussian_loss, solve_gaussian
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.kernels import Kernel
from ridgeless.kernels.constraints import bounds_of

_FIRST_NOISE_SHARE_OF_VARIANCE = 0.1
# The solvers square coefficients that are as large as the variance is small.
_LARGEST_DEVIATION = 1e60


class Covariance(NamedTuple):
    """Target t has the covariance amplitudes[t]·(K + ridges[t]·W⁻¹). The first target's amplitude is 1."""

    kernel: Kernel
    amplitudes: Tensor
    ridges: Tensor


class RegressionLoss:
    """The negative log marginal likelihood of some of the distinct rows, with their copies, for the `columns` of y."""

    def __init__(
        self, training: Training, rows: LikelihoodRows, noises: list[float] | None, skips_constants: bool
    ) -> None:
        """The `noises` are those that were given, one for each of y's columns, with any bounds."""
        distinct = training.rows
        problem = training.problem
        weights = rows.tensor(distinct.weights)
        shares = weights / weights.sum()
        # Differences from one row leave a constant exactly 0. The heaviest row is the least likely to be wild.
        targets = problem.targets - problem.targets[weights.argmax()] * problem.fit_intercept
        targets = targets - shares @ targets * problem.fit_intercept
        _, norms = standardise(targets * shares.sqrt()[:, None], fit_intercept=False)
        scatters = rows.tensor(distinct.scatter)
        deviations = torch.hypot(norms, scatters / weights.sum().sqrt())
        self._inverse_weights = weights.reciprocal()
        self.mean_weight = float(weights.mean())
        varies = deviations > 0
        if (deviations[varies].log().abs() > math.log(_LARGEST_DEVIATION)).any():
            raise InputError("y must have a standard deviation between 1e-60 and 1e60. Rescale it.")
        kept = varies if skips_constants and varies.any() else torch.ones_like(varies)
        self.columns: list[int] = kept.nonzero()[:, 0].tolist()
        self.rows = rows
        self.fit_intercept = problem.fit_intercept
        self._targets = targets[:, self.columns]
        self._scatters = scatters[self.columns].square()
        self.variances = deviations.where(varies, 1)[self.columns].square()
        self._basis = problem.terms.at(problem.points)
        self.first_noises = _FIRST_NOISE_SHARE_OF_VARIANCE * self.variances * self.mean_weight
        given = self.first_noises.tolist() if noises is None else [noises[column] for column in self.columns]
        self.first_noises = shares.new_tensor(given)
        self.noise_bounds = shares.new_tensor([bounds_of(noise) for noise in given]).T

    def __call__(self, amplitudes: Tensor, noises: Tensor, n_copies: float, gram: Tensor, index: Array) -> Tensor:
        targets, inverse_weights, basis = self.at(index)
        is_shared = not noises.requires_grad and (amplitudes == 1).all() and (noises == noises[0]).all()
        if is_shared or len(noises) == 1:
            value = gaussian_loss(gram, noises[0] * inverse_weights, targets, basis)
        else:
            value = separate_gaussian_loss(gram, inverse_weights, amplitudes, noises, targets, basis)
        if n_copies and (noises > 0).all():  # The copies of a row have their own say on the noise, by their scatter.
            of_copies = (self._scatters / noises + n_copies * (2 * math.pi * noises).log()).sum()
            value = value + len(index) / len(self._targets) * of_copies / 2
        return value

    def judged(self, covariance: Covariance, n_copies: float) -> float:
        """Return the total loss of the rows that judge all covariances alike."""
        kernel, amplitudes, ridges = covariance
        loss = partial(self, amplitudes, amplitudes * ridges, n_copies)
        return sum(float(batch.total(loss, self.rows.gram(kernel, batch.places))) for batch in self.rows.judges)

    def noise_shares(self, covariance: Covariance) -> Tensor:
        """Return a usual row's noise as a share of its target's variance."""
        return covariance.amplitudes * covariance.ridges / self.mean_weight / self.variances

    def left_out(self, covariance: Covariance, index: Array) -> tuple[Tensor, Tensor]:
        """Return each row's left-out errors, αᵢ/Pᵢᵢ, and the deviations that are claimed for them, 1/√Pᵢᵢ."""
        kernel, amplitudes, ridges = covariance
        targets, inverse_weights, basis = self.at(index)
        gram = self.rows.gram(kernel, index)
        errors = torch.empty_like(targets)
        variances = torch.empty_like(targets)
        for ridge in ridges.unique():
            own = ridges == ridge
            root, trend, coef, _ = solve_gaussian(gram, ridge * inverse_weights, targets[:, own], basis)
            pivots = (torch.cholesky_inverse(root).diagonal() - trend.square().sum(1))[:, None]
            errors[:, own] = coef / pivots
            variances[:, own] = amplitudes[own] / pivots
        return errors, variances.sqrt()

    def at(self, index: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows' targets, the reciprocals of their weights, and the trend's basis."""
        places = torch.from_numpy(index)
        basis = self._basis[places]
        if len(index) < len(self._basis) and basis.shape[1] > 1:  # A batch may not tell all the trend's terms apart.
            vectors, sizes, _ = torch.linalg.svd(basis, full_matrices=False)
            basis = vectors[:, sizes > 1e-8 * sizes[0]]
        return self._targets[places], self._inverse_weights[places], basis
