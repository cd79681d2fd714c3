"""The sums over rows that determine a fit with centres, so that the rows may come in batches."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ridgeless.engine.centres.basis import Basis
from ridgeless.engine.centres.normal_equations import NormalEquations, Preconditioner
from ridgeless.engine.centres.problem import CentredProblem, Units, finish
from ridgeless.engine.context import Context
from ridgeless.engine.problem import Fit
from ridgeless.engine.report import Plan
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
    plan = replace(scheme.plan, solver="direct", storage="streamed")
    scheme = replace(scheme, fold=1, stored=False, plan=plan)
    if totals is None:
        first = batch.units()
        units = Units(first.offset, first.scale.where(first.scale > 0, 1), weight=1.0)
        terms = Terms.plain(batch.points, batch.fit_intercept, batch.linear)
        basis = Basis.of(batch.kernel, batch.centres, batch.gram(scheme.tile), terms)
    else:
        units = totals.units
        basis = totals.basis
    # The points are read about the basis's own origin.
    points = replace(batch.points, centre=basis.centres.centre)
    batch = replace(batch, points=points)

    gram, rhs = batch.design(basis, units, scheme, context).sketch()
    gram.tril_()
    gram += gram.tril(-1).T
    squares = batch.ridges.reciprocal() @ ((batch.targets - units.offset) / units.scale).square()
    rows = len(points)
    if totals is not None:
        gram += totals.gram
        rhs += totals.rhs
        squares += totals.squares
        rows += totals.rows
    factor = basis.terms.factor(points, totals.factor if totals else None)
    totals = Totals(basis, units, gram, rhs, squares, rows, factor)
    return totals, _solve(totals, batch, plan, context)


def _solve(totals: Totals, batch: CentredProblem, plan: Plan, context: Context) -> Fit:
    """Fit all the rows so far, with the settings of the last batch."""
    basis = totals.basis
    gram = totals.gram
    rhs = totals.rhs
    if batch.linear:  # Only the mixtures of the columns that have varied so far get a slope.
        terms = basis.terms.orthogonal(totals.factor, batch.points, _COLLINEAR)
        basis = replace(basis, terms=terms)
        m = len(basis.centres)
        mixing = terms.mixing if batch.fit_intercept else terms.mixing[1:]
        rhs = torch.cat([rhs[:m], mixing.T @ rhs[m:]])
        gram = torch.cat([gram[:m], mixing.T @ gram[m:]])
        gram = torch.cat([gram[:, :m], gram[:, m:] @ mixing], dim=1)

    # The equations want targets of norm 1 or 0.
    is_nonzero = totals.squares > 0
    norms = totals.squares.sqrt().where(is_nonzero, 1)
    units = replace(totals.units, scale=totals.units.scale * norms)
    rhs = rhs / norms

    def product(theta: Tensor, _: torch.dtype, less_targets: bool) -> tuple[Tensor, Tensor]:
        image = gram @ theta
        if less_targets:
            image -= rhs
        misfit = (theta * (image - rhs)).sum(0) + is_nonzero
        return image, misfit

    precondition = Preconditioner(gram.clone(), basis, batch.ridge)
    equations = NormalEquations(product, basis, batch.ridge, precondition, batch.tol, context.group)
    solution, status = equations.solve(precondition(rhs), torch.float64, Monitor())
    return finish(equations, solution, status, units, passes=1, rows=totals.rows, plan=plan)
