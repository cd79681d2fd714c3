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

_MAX_NEWTON_STEPS = 100
_MAX_CG_STEPS = 50
_MIN_STEP_LENGTH = 1e-6
# A ridge fit's weights are at least this share of the rows' own, so that its targets stay moderate.
_MIN_CURVATURE = 1e-6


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
        if scores.shape[1] == 1:
            log_normaliser = scores.logaddexp(torch.zeros_like(scores))
        else:
            log_normaliser = scores.logsumexp(1, keepdim=True)
        losses = log_normaliser - (self.shares * scores).sum(1, keepdim=True)
        return (self.weights * losses).sum()

    def curvature(self, scores: Tensor) -> Tensor:
        """Return w, of shape (n, 1)."""
        chances = self.chances(scores)
        return self.weights * (chances * (1 - chances)).sum(1, keepdim=True) / self.freedom

    def ridge_weights(self, scores: Tensor) -> Tensor:
        return self.curvature(scores).maximum(_MIN_CURVATURE * self.weights)

    def hessian(self, scores: Tensor) -> Map:
        chances = self.chances(scores)
        return lambda v: self.weights * chances * (v - (chances * v).sum(1, keepdim=True))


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
    tol = torch.finfo(labels.shares.dtype).eps ** 0.6
    starts = [(zero, zero)]
    if start is not None:
        starts.append((start, prior.times(start)))
    coef, scores = min(starts, key=lambda pair: objective(*pair))
    for _ in range(_MAX_NEWTON_STEPS):
        descent = labels.weights * (labels.shares - labels.chances(scores)) - coef
        coef_step, score_step = _newton_step(prior, labels, scores, descent, tol=1e-4)
        value = objective(coef, scores)
        gain = float((descent * score_step).sum())
        if gain <= tol * value:
            return coef + coef_step, scores + score_step, True
        length = 1.0
        while not objective(coef + length * coef_step, scores + length * score_step) < value:
            length /= 2
            if length < _MIN_STEP_LENGTH:
                return coef, scores, gain <= tol**0.5 * value
        coef = coef + length * coef_step
        scores = scores + length * score_step
    return coef, scores, False


def _newton_step(prior: Prior, labels: Outcomes, scores: Tensor, rhs: Tensor, tol: float) -> tuple[Tensor, Tensor]:
    """Solve (K⁻¹ + Hessian) Kδ = rhs for δ and Kδ, by conjugate gradients with a ridge fit as the preconditioner.

    Each vector of scores is kept with its coefficients, so that K⁻¹ is never applied.
    """
    weights = labels.ridge_weights(scores)
    hessian = labels.hessian(scores)
    solve = prior.solver(weights)
    coef_step = torch.zeros_like(rhs)
    score_step = torch.zeros_like(rhs)
    coef_direction = torch.zeros_like(rhs)
    score_direction = torch.zeros_like(rhs)
    residual = rhs
    squared_norms = []
    for _ in range(_MAX_CG_STEPS):
        coef = solve(residual / weights)
        preconditioned = prior.times(coef)
        squared_norm = float((residual * preconditioned).sum())
        squared_norms.append(squared_norm)
        if not squared_norm > max(tol * squared_norms[0], 0):
            break
        beta = squared_norm / squared_norms[-2] if len(squared_norms) > 1 else 0.0
        coef_direction = coef + beta * coef_direction
        score_direction = preconditioned + beta * score_direction
        product = coef_direction + hessian(score_direction)
        length = squared_norm / (score_direction * product).sum()
        coef_step = coef_step + length * coef_direction
        score_step = score_step + length * score_direction
        residual = residual - length * product
    return coef_step, score_step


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
        half_logdet = root.diagonal().log().sum()
        value = labels.loss(scores) + (coef * scores).sum() / 2 + labels.freedom * half_logdet
    if not gram.requires_grad or not value.isfinite():
        return value, coef
    # The mode moves with K, and the determinant with the mode, by each row's posterior variance.
    inverse = inverse_of(root)
    mode = scores.clone().requires_grad_()
    variances = (1 - inverse.diagonal()[:, None]) / weights
    linearised_logdet = (labels.curvature(mode) * variances).sum() * (labels.freedom / 2)
    (by_mode,) = torch.autograd.grad(linearised_logdet, mode)
    adjoint, _ = _newton_step(prior, labels, scores, by_mode, tol=1e-10)
    cross = (adjoint - coef / 2) @ coef.T
    gradient = inverse.mul_(pairs).mul_(labels.freedom)
    gradient.add_(cross).add_(cross.T).div_(2)
    return WithGradient.apply(gram, value, gradient), coef
