"""The sums over rows that determine a fit with centres, so that the rows may come in batches."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.centres.basis import Basis
from ridgeless.engine.centres.normal_equations import NormalEquations, Preconditioner
from ridgeless.engine.centres.problem import CentredProblem, Units, finish
from ridgeless.engine.context import Context
from ridgeless.engine.problem import Fit
from ridgeless.engine.solvers.monitor import Monitor
from ridgeless.engine.solvers.terms import Terms

# The sums hold the columns' squares, so they have no digits for a mixture that is smaller than this.
_COLLINEAR = 1e-6


@dataclass(frozen=True)
class Totals:
    """AᵀWA, AᵀWy and yᵀWy of the rows so far. The first batch sets the basis and the units."""

    basis: Basis
    units: Units
    gram: Tensor
    rhs: Tensor
    squares: Tensor
    rows: int
    factor: Tensor  # Later rows may tell columns apart, so the basis has them all, and this says which mixtures vary.


def add_batch(totals: Totals | None, batch: CentredProblem, context: Context) -> tuple[Totals, Fit]:
    """Return the totals with this batch, and the fit of all their rows."""
    scheme = batch.scheme(context, torch.float64)
    scheme = replace(scheme, fold=1, stored=False, plan=replace(scheme.plan, solver="direct", storage="streamed"))
    if totals is None:
        first = batch.units()
        units = Units(first.offset, first.scale.where(first.scale > 0, 1), 1.0)
        terms = Terms.plain(batch.points, batch.fit_intercept, batch.linear)
        basis = Basis.of(batch.kernel, batch.centres, batch.gram(scheme.tile), terms)
    else:
        units = totals.units
        basis = totals.basis
    # The points are read about the basis's own origin.
    batch = replace(batch, points=replace(batch.points, centre=basis.centres.centre))
    gram, rhs = batch.design(basis, units, scheme, context).sketch()
    gram = gram.tril_().add_(gram.tril(-1).T)
    squares = batch.ridges.reciprocal() @ ((batch.targets - units.offset) / units.scale).square()
    rows = len(batch.points)
    if totals is not None:
        gram += totals.gram
        rhs = rhs + totals.rhs
        squares = squares + totals.squares
        rows = rows + totals.rows
    factor = basis.terms.factor(batch.points, totals.factor if totals else None)
    totals = Totals(basis, units, gram, rhs, squares, rows, factor)
    if batch.linear:
        basis = replace(basis, terms=basis.terms.orthogonal(factor, batch.points, _COLLINEAR))
        m = len(basis.centres)
        mixing = basis.terms.mixing[int(not batch.fit_intercept) :]
        rhs, half = (torch.cat([sums[:m], mixing.T @ sums[m:]]) for sums in (rhs, gram))
        gram = torch.cat([half[:, :m], half[:, m:] @ mixing], dim=1)

    # The equations want targets of norm 1.
    norms = squares.sqrt().where(squares > 0, 1)
    units = replace(units, scale=units.scale * norms)
    rhs = rhs / norms

    def product(theta: Tensor, _: torch.dtype, less_targets: bool) -> tuple[Tensor, Tensor]:
        image = gram @ theta - less_targets * rhs
        return image, (theta * (image - rhs)).sum(0) + (squares > 0)

    precondition = Preconditioner(gram.clone(), basis, batch.ridge)
    monitor = Monitor()
    equations = NormalEquations(product, basis, batch.ridge, precondition, batch.tol, context.group)
    solution, status = equations.solve(precondition(rhs), torch.float64, monitor)
    return totals, finish(equations, solution, status, units, 1, rows, scheme.plan)
