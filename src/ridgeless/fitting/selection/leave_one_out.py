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

# With so many targets the products outweigh the eigendecomposition. Up to this condition number they take float32.
_MANY_TARGETS = 64
_WELL_CONDITIONED = 1e6
# A float32 factor serves if its solutions leave no more than this relative residual before they are refined.
_ROUGH_RESIDUAL = 3e-3


def ridge_path(
    study: Study, kernel: ScaledKernel, split: Split, ridges: Tensor, spectrum: Spectrum | None = None
) -> tuple[Tensor, Tensor]:
    """Return each ridge's weighted sum of squared left-out errors for each target, and whether it leaves A singular."""
    spectrum = spectrum or study.spectrum(kernel, split.train)
    test = split.test
    outer = spectrum.vectors if test is None else study.gram(kernel, test, split.train) @ spectrum.vectors
    pivots = spectrum.pivots(ridges) if test is None else None
    gains = spectrum.gains(ridges)
    (n, columns) = spectrum.targets.shape
    sums = []
    basis = study.basis(split.train, split.scored)
    single = outer.float() if columns >= _MANY_TARGETS else None

    for part in spans(len(ridges), max(n // (4 * columns), 1) if single is None else 1):
        trend = Trend(spectrum.basis, gains[part] * spectrum.basis)
        coef, weights = trend.eliminate(gains[part] * spectrum.targets)
        if single is not None and spectrum.condition(ridges[part]) <= _WELL_CONDITIONED:
            peak = gains[part].max()  # Dividing keeps float32 in range.
            image = matmul(single, coef[0].div_(peak).float()).double().mul_(peak)[None]
        else:
            image = at_rows(outer, coef)
        errors = split.scored.targets - image - basis @ weights if pivots is None else image.div_(pivots[part])
        sums.append(split.scored.scored @ errors.square_())
    return torch.cat(sums).cpu(), spectrum.is_singular(ridges)


def left_out_residuals(problem: Problem, attempt: Attempt, first: int = 0) -> Tensor | None:
    """Return them for one ridge, from row `first` on, or None if the attempt's precision is too low for A.

    A Cholesky factor takes a tenth of `ridge_path`'s work, and a triangle's space.
    """
    inverse = problem.invert(attempt)
    basis = problem.terms.at(problem.points)
    rhs = torch.cat([problem.targets, basis], dim=1)
    solved = inverse.solve(rhs).double()
    c = problem.targets.shape[1]
    if not attempt.is_precise:
        layout = Layout(torch.float64, attempt.work.layout.tile)
        exact = SymmetricOperator(problem.kernel, problem.points, layout, attempt.work.context)
        residual = rhs - exact.plus_ridge(problem.ridges).matmul(solved)
        if not (residual.norm(dim=0) <= _ROUGH_RESIDUAL * rhs.norm(dim=0)).all():
            return None
        solved += inverse.solve(residual)
    trend = Trend(basis, solved[:, c:])
    coef, _ = trend.eliminate(solved[:, :c])
    pivots = inverse.diagonal(first) - trend.quadratic_form(trend.solved[first:])
    return coef[first:] / pivots.masked_fill(is_alone(basis)[first:], torch.inf)[:, None]
