"""The logistic and softmax likelihoods, by Laplace's approximation.

A row's curvature is a matrix over the classes. Its mean eigenvalue w stands for it wherever K must be factored, so
that all classes share one factor. With two classes that changes nothing, and with more the mode is still exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ridgeless.engine.linalg.cholesky import solve_tile
from ridgeless.fitting.learning.gaussian import WithGradient, factor, inverse_of

Map = Callable[[Tensor], Tensor]

_NEWTON_STEPS = 100
_CG_STEPS = 50
# A ridge fit's weights are at least this share of the rows' own, so that its targets stay moderate.
_LEAST_CURVATURE = 1e-6


@dataclass(frozen=True)
class Outcomes:
    """Each row's shares of the classes, of shape (n, n_classes), or of the second of two, (n, 1), and its weight."""

    shares: Tensor
    weights: Tensor  # They have shape (n, 1).

    @property
    def freedom(self) -> int:
        return max(self.shares.shape[1] - 1, 1)

    def chances(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() if scores.shape[1] == 1 else scores.softmax(1)

    def loss(self, scores: Tensor) -> Tensor:
        total = scores.logaddexp(torch.zeros_like(scores)) if scores.shape[1] == 1 else scores.logsumexp(1, True)
        return (self.weights * (total - (self.shares * scores).sum(1, True))).sum()

    def curvature(self, scores: Tensor) -> Tensor:
        """Return w, of shape (n, 1)."""
        chances = self.chances(scores)
        return self.weights * (chances * (1 - chances)).sum(1, True) / self.freedom

    def ridge_weights(self, scores: Tensor) -> Tensor:
        return self.curvature(scores).maximum(_LEAST_CURVATURE * self.weights)

    def hessian(self, scores: Tensor) -> Map:
        chances = self.chances(scores)
        return lambda v: self.weights * chances * (v - (chances * v).sum(1, True))


@dataclass(frozen=True)
class Prior:
    """K, as its product with columns, and as a map from weights w to the solver of (K + diag(1/w)) α = y."""

    times: Map
    solver: Callable[[Tensor], Map]

    @classmethod
    def dense(cls, gram: Tensor) -> "Prior":
        def solver(weights: Tensor) -> Map:
            matrix = gram.clone()
            matrix.diagonal().add_(weights[:, 0].reciprocal())
            root = factor(matrix.T)
            return lambda rhs: solve_tile(root, rhs)

        return cls(gram.matmul, solver)


def find_mode(prior: Prior, labels: Outcomes, start: Tensor | None = None) -> tuple[Tensor, Tensor, bool]:
    """Minimise loss(Kα) + αᵀKα/2 by Newton's method. Return α, the scores Kα, and whether it converged."""

    def objective(coef: Tensor, scores: Tensor) -> float:
        return float(labels.loss(scores) + (coef * scores).sum() / 2)

    zero = torch.zeros_like(labels.shares)
    small = torch.finfo(labels.shares.dtype).eps ** 0.6
    starts = [(zero, zero)] if start is None else [(zero, zero), (start, prior.times(start))]
    coef, scores = min(starts, key=lambda pair: objective(*pair))
    for _ in range(_NEWTON_STEPS):
        slope = labels.weights * (labels.shares - labels.chances(scores)) - coef
        step, image = _newton_step(prior, labels, scores, slope, 1e-4)
        value = objective(coef, scores)
        gain = float((slope * image).sum())
        length = 1.0
        if gain <= small * value:
            return coef + step, scores + image, True
        while not objective(coef + length * step, scores + length * image) < value:
            if (length := length / 2) < 1e-6:
                return coef, scores, gain <= small**0.5 * value
        coef = coef + length * step
        scores = scores + length * image
    return coef, scores, False


def _newton_step(prior: Prior, labels: Outcomes, scores: Tensor, rhs: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Solve (K⁻¹ + Hessian) Kδ = rhs for δ and Kδ, by conjugate gradients with a ridge fit as the preconditioner."""
    weights = labels.ridge_weights(scores)
    hessian = labels.hessian(scores)
    solve = prior.solver(weights)
    sizes = []
    step = image = direction = moved = torch.zeros_like(rhs)
    for _ in range(_CG_STEPS):
        smoothed = prior.times(coef := solve(rhs / weights))
        sizes.append(size := float((rhs * smoothed).sum()))
        if not size > max(share * sizes[0], 0):
            break
        memory = size / sizes[-2] if len(sizes) > 1 else 0.0
        direction = coef + memory * direction
        moved = smoothed + memory * moved
        change = direction + hessian(moved)
        length = size / (moved * change).sum()
        step = step + length * direction
        image = image + length * moved
        rhs = rhs - length * change
    return step, image


def laplace_loss(gram: Tensor, labels: Outcomes, start: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return −log p(labels), differentiable in `gram`, and the mode's α, which can `start` the next call."""
    with torch.no_grad():
        prior = Prior.dense(gram.detach())
        coef, scores, _ = find_mode(prior, labels, start)
        weights = labels.curvature(scores).clamp(min=torch.finfo(gram.dtype).eps)
        pairs = weights.sqrt() * weights.sqrt().T
        matrix = gram * pairs
        matrix.diagonal().add_(1)
        root = factor(matrix.T)
        value = labels.loss(scores) + (coef * scores).sum() / 2 + labels.freedom * root.diagonal().log().sum()
    if not gram.requires_grad or not value.isfinite():
        return value, coef
    # The mode moves with K, and the determinant with the mode, by each row's posterior variance.
    inverse = inverse_of(root)
    at = scores.clone().requires_grad_()
    variances = (1 - inverse.diagonal()[:, None]) / weights
    (pull,) = torch.autograd.grad((labels.curvature(at) * variances).sum() * (labels.freedom / 2), at)
    cross = (_newton_step(prior, labels, scores, pull, 1e-10)[0] - coef / 2) @ coef.T
    gradient = inverse.mul_(pairs).mul_(labels.freedom).add_(cross).add_(cross.T).div_(2)
    return WithGradient.apply(gram, value, gradient), coef
