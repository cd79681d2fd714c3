"""Left-out residuals in closed form.

With A = K + ridge·W⁻¹, P = A⁻¹ and α = P y, leaving out row i gives the residual αᵢ/Pᵢᵢ. That holds with a
trend too, once `Trend` has taken its part out of P.
"""

import torch
from torch import Tensor

from ridgeless.engine.operators.costs import Layout
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.planner import Attempt
from ridgeless.engine.problem import Problem
from ridgeless.engine.solvers.terms import is_alone
from ridgeless.engine.solvers.trend import Trend
from ridgeless.fitting.selection.samples import Split
from ridgeless.fitting.selection.spectrum import Spectrum, at_rows
from ridgeless.fitting.selection.study import Study
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans

# With many targets the products outweigh the eigendecomposition, so well-conditioned ones are made in float32.
_FLOAT32_FROM_TARGETS = 64
_FLOAT32_MAX_CONDITION = 1e6
# A float32 factor serves if its solutions leave no more than this relative residual before they are refined.
_MAX_UNREFINED_RESIDUAL = 3e-3


def ridge_path(
    study: Study, kernel: ScaledKernel, split: Split, ridges: Tensor, spectrum: Spectrum | None = None
) -> tuple[Tensor, Tensor]:
    """Return each ridge's weighted sum of squared left-out errors for each target, and whether it leaves A singular."""
    spectrum = spectrum or study.spectrum(kernel, split.train)
    if split.test is None:
        vectors = spectrum.vectors
        pivots = spectrum.pivots(ridges)
    else:
        vectors = study.gram(kernel, split.test, split.train) @ spectrum.vectors
        pivots = None
    gains = spectrum.gains(ridges)
    basis = study.basis(split.train, split.scored)

    n_rows, n_targets = spectrum.targets.shape
    if n_targets >= _FLOAT32_FROM_TARGETS:
        vectors32 = vectors.float()
        ridges_at_once = 1
    else:
        vectors32 = None
        ridges_at_once = max(n_rows // (4 * n_targets), 1)

    sums = []
    for part in spans(len(ridges), ridges_at_once):
        trend = Trend(spectrum.basis, gains[part] * spectrum.basis)
        coef, trend_weights = trend.eliminate(gains[part] * spectrum.targets)
        if vectors32 is not None and spectrum.condition(ridges[part]) <= _FLOAT32_MAX_CONDITION:
            peak = gains[part].max()  # Dividing keeps float32 in range.
            product = matmul(vectors32, coef[0].div_(peak).float())
            product = product.double().mul_(peak)[None]
        else:
            product = at_rows(vectors, coef)
        # The product is α at the training rows, or Kα at the test rows.
        errors = (
            split.scored.targets - product - basis @ trend_weights if pivots is None else product.div_(pivots[part])
        )
        sums.append(split.scored.score_weights @ errors.square_())
    return torch.cat(sums).cpu(), spectrum.is_singular(ridges)


def left_out_residuals(problem: Problem, attempt: Attempt, first: int = 0) -> Tensor | None:
    """Return them for one ridge, from row `first` on, or None if the attempt's precision is too low for A.

    A Cholesky factor takes a tenth of `ridge_path`'s work, and a triangle's space.
    """
    inverse = problem.invert(attempt)
    basis = problem.terms.at(problem.points)
    rhs = torch.cat([problem.targets, basis], dim=1)
    solved = inverse.solve(rhs).double()
    n_targets = problem.targets.shape[1]
    if not attempt.is_precise:
        layout = Layout(torch.float64, attempt.work.layout.tile)
        exact = SymmetricOperator(problem.kernel, problem.points, layout, attempt.work.context)
        residual = rhs - exact.plus_ridge(problem.ridges).matmul(solved)
        if not (residual.norm(dim=0) <= _MAX_UNREFINED_RESIDUAL * rhs.norm(dim=0)).all():
            return None
        solved += inverse.solve(residual)
    trend = Trend(basis, solved[:, n_targets:])
    coef, _ = trend.eliminate(solved[:, :n_targets])
    pivots = inverse.diagonal(first) - trend.quadratic_form(trend.solved[first:])
    pivots = pivots.masked_fill(is_alone(basis)[first:], torch.inf)
    return coef[first:] / pivots[:, None]
