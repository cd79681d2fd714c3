"""scikit-learn's KernelRidge, with K computed a tile at a time."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, minres
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_kernels
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.hardware import resolve_device
from ridgeless.engine.linalg.cholesky import NotPositiveDefiniteError
from ridgeless.engine.operators.costs import Layout
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.planner import plan_factor
from ridgeless.engine.problem import Problem, solve, split_by_ridge
from ridgeless.engine.solvers.cg import CG
from ridgeless.errors import InputError, checking_input
from ridgeless.fitting.rows import Array, check_weights, plain_array
from ridgeless.kernels import Gaussian, Kernel
from ridgeless.kernels.matmul import matmul
from ridgeless.kernels.precomputed import ByRowNumber, as_digits, as_slice, block_of
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.spans import spans
from ridgeless.model.expansion import Expansion

# An iterative solve goes to this residual, which is near what a dense solve leaves in each precision.
_TOL = {np.dtype(np.float64): 1e-10, np.dtype(np.float32): 1e-5}
_TILE = 1024


class KernelRidge(kernel_ridge.KernelRidge):
    """`sklearn.kernel_ridge.KernelRidge`, with its parameters, attributes and answers, in less memory.

    It factors K in the space of one triangle, and iterates where even that does not fit.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X of shape (n_rows, n_features) to y of shape (n_rows,) or (n_rows, n_targets)."""
        self._validate_params()
        with checking_input():
            X = plain_array(X)
            y = plain_array(y)
            X, y = validate_data(self, X, y, accept_sparse=("csr", "csc"), multi_output=True, y_numeric=True)
        y = y.toarray() if sparse.issparse(y) else y
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel matrix must be square; got shape {X.shape}.")
        weights = check_weights(sample_weight, len(y))
        targets = y.reshape(len(y), -1).astype(np.float64)
        alphas = np.atleast_1d(np.asarray(self.alpha, dtype=np.float64))
        if alphas.shape not in ((1,), targets.shape[1:]) or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise InputError(f"alpha must be one number from 0 up, or one for each target; got {self.alpha!r}.")

        context = Context.detect(resolve_device("auto"))
        kept = np.flatnonzero(weights)
        precision = self._precision(X, X)
        # Each distinct alpha takes a factorisation, and they share K if it fits.
        shared = len(set(alphas)) > 1 and self.kernel != "precomputed" and _has_room(len(y))
        kernel, points = self._kernel_and_points(X, context.device, self._pairwise(X, None) if shared else None)
        rhs, ridges = (torch.tensor(part, device=context.device) for part in (targets[kept], 1 / weights[kept]))
        problem = Problem(kernel, points[torch.from_numpy(kept)], rhs, ridges, False, _TOL[precision])

        coef = np.zeros_like(targets)
        with context.computing():
            for columns, part in split_by_ridge(problem, torch.tensor(alphas, device="cpu").expand(targets.shape[1])):
                coef[np.ix_(kept, columns.numpy())] = _solve(part, weights[kept], context)
        # As in scikit-learn, y and the weights widen the type only where the targets share an alpha.
        narrow = sample_weight is None or np.asarray(sample_weight).dtype == np.float32
        dtype = precision if len(set(alphas)) > 1 else np.result_type(precision, y.dtype, "f4" if narrow else "f8")
        self.dual_coef_ = coef.astype(dtype, copy=False).reshape(y.shape)
        self.X_fit_ = X
        return self

    def predict(self, X: Any) -> Array:
        """Predict X of shape (n_rows, n_features). The result has shape (n_rows,) or (n_rows, n_targets)."""
        check_is_fitted(self)
        with checking_input():
            X = validate_data(self, plain_array(X), accept_sparse=("csr", "csc"), reset=False)
        if self.kernel == "precomputed":
            return X @ self.dual_coef_
        X = _by_rows(X)
        centres = _by_rows(self.X_fit_)
        if self._bandwidth:
            kernel = ScaledKernel(Gaussian(), self._bandwidth)
            coef = self.dual_coef_.astype(np.float64)
            scores = Expansion(kernel, _as_floats(centres), coef).predict(X, Context.detect(resolve_device("auto")))
        elif self.kernel == "linear":
            scores = X @ (centres.T @ self.dual_coef_.astype(np.float64))
        elif polynomial := self._polynomial(X, centres):
            function = Expansion(polynomial, _as_floats(centres), self.dual_coef_.astype(np.float64))
            scores = function.predict(X, Context.detect(resolve_device("auto")))
        else:
            scores = np.zeros((X.shape[0], *self.dual_coef_.shape[1:]))
            for rows in spans(X.shape[0], _TILE):
                for cols in spans(centres.shape[0], _TILE):
                    scores[rows] += self._pairwise(X[rows], centres[cols]) @ self.dual_coef_[cols]
        return scores.astype(np.result_type(self._precision(X, centres), self.dual_coef_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the coefficient of determination, for arguments as `fit` takes them."""
        return super().score(X, plain_array(y), plain_array(sample_weight))

    @property
    def _bandwidth(self) -> float | None:
        """The bandwidth, where the kernel is this library's Gaussian."""
        gamma = 1 / self.n_features_in_ if self.gamma is None else self.gamma
        return math.sqrt(0.5 / gamma) if self.kernel == "rbf" and gamma > 0 else None

    def _polynomial(self, *rows: Any) -> ScaledKernel | None:
        """Return the linear or the polynomial kernel in torch, whose threads NumPy's would slow, for dense rows."""
        if self.kernel not in ("linear", "poly", "polynomial") or any(map(sparse.issparse, rows)):
            return None
        gamma = 1 / self.n_features_in_ if self.gamma is None else self.gamma
        return ScaledKernel(_Polynomial() if self.kernel == "linear" else _Polynomial(gamma, self.coef0, self.degree))

    def _precision(self, x: Any, z: Any) -> np.dtype[Any]:
        """Return the precision of scikit-learn's kernel matrix."""
        entry = x if self.kernel == "precomputed" else self._pairwise(x[:1], z[:1])
        return np.dtype(np.float32 if entry.dtype == np.float32 else np.float64)

    def _pairwise(self, x: Any, z: Any) -> Array:
        named = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        params = (self.kernel_params or {}) if callable(self.kernel) else named
        return pairwise_kernels(x, z, metric=self.kernel, filter_params=True, **params)

    def _kernel_and_points(self, X: Any, device: torch.device, gram: Any = None) -> tuple[ScaledKernel, Points]:
        X = _by_rows(X)
        gram = X if self.kernel == "precomputed" else gram
        own = ScaledKernel(Gaussian(), self._bandwidth) if self._bandwidth else self._polynomial(X)
        if own and gram is None:
            return own, Points.of(_as_floats(X), own, device)

        def entries(i: Array, j: Array) -> Array:
            if gram is None:
                block = self._pairwise(X[as_slice(i)], None if np.array_equal(i, j) else X[as_slice(j)])
            else:  # scikit-learn reads the upper triangle, and the engine the lower.
                block = block_of(gram, j, i).T
            return _finite(torch.from_numpy(np.ascontiguousarray(block))).numpy()

        kernel = ScaledKernel(ByRowNumber(entries))
        return kernel, Points.of(as_digits(np.arange(X.shape[0])), kernel, device)


@dataclass(frozen=True)
class _Polynomial(Kernel):
    """(gamma·x·z + coef0)^degree, which by default is the linear kernel."""

    gamma: float = 1.0
    coef0: float = 0.0
    degree: float = 1

    def tile(self, x: Tensor, z: Tensor) -> Tensor:
        block = matmul(x * self.gamma, z.T).add_(self.coef0).pow_(self.degree)
        return _finite(block) if x.dtype == torch.float64 else block  # A fit that overflows float32 goes on in float64.


def _finite(block: Tensor) -> Tensor:
    if not block.sum().isfinite():
        raise InputError("The kernel matrix contains NaN or infinity. Check the kernel's parameters, or scale X.")
    return block


def _by_rows(X: Any) -> Any:
    return X.tocsr() if sparse.issparse(X) else X


def _as_floats(X: Any) -> Any:
    if sparse.issparse(X):
        return sparse.csr_array(X.astype(np.float64))
    return np.ascontiguousarray(X, X.dtype if X.dtype in _TOL else np.float64)


def _has_room(n: int) -> bool:
    """Say whether there is room for K as one array, and the copies that building or solving it makes."""
    return 3 * 8 * n * n <= Context.detect(torch.device("cpu")).memory


def _solve(problem: Problem, weights: Array, context: Context) -> Array:
    # Other kernels cost too much to compute again, and the planner knows nothing of their spectra.
    gaussian = isinstance(problem.kernel.formula, Gaussian)
    attempt = plan_factor(problem.shape, context)
    try:
        if attempt and not (gaussian and problem.plan(context)[0].plan.solver == "cg"):
            inverse = problem.invert(attempt.with_layout(hold_points=True, allow_jitter=False))
            return inverse.solve(problem.targets).cpu().numpy()
        fit = solve(problem, context)
        if fit.report.residual <= problem.tol or (gaussian and not fit.report.jitter):
            _warn_if_short(fit.report.residual, problem.tol)
            return fit.coef.cpu().numpy()
    except NotPositiveDefiniteError:
        pass
    warnings.warn("Singular matrix in solving dual problem. Using least-squares solution instead.", stacklevel=3)
    return _least_squares(problem, np.sqrt(weights)[:, None], context)


def _least_squares(problem: Problem, root: Array, context: Context) -> Array:
    """Solve with a singular or indefinite A. The shortest u that best solves (√W A √W) u = √W y gives α = √W u."""
    n = len(root)
    rhs = root * problem.targets.cpu().numpy()
    layout = Layout(torch.float64, _TILE)
    if not (has_room := _has_room(n)):
        layout = problem.plan(context, CG(), torch.float64)[0].work.layout
    matrix = SymmetricOperator(problem.kernel, problem.points, layout, context).plus_ridge(problem.ridges)
    if has_room:
        dense = np.empty((n, n))
        for rows in spans(n, _TILE):
            for cols in spans(rows.stop, _TILE):
                block = matrix.block(rows, cols).cpu().numpy() * root[rows] * root[cols].T
                dense[rows, cols] = block
                dense[cols, rows] = block.T
        return root * linalg.lstsq(dense.T, rhs, overwrite_a=True, check_finite=False)[0]

    def times(u: Array) -> Array:
        return root * matrix.matmul(torch.from_numpy(root * u.reshape(n, -1)).to(context.device)).cpu().numpy()

    operator = LinearOperator((n, n), times, dtype=np.float64)
    u = np.column_stack([minres(operator, column, rtol=1e-15)[0] for column in rhs.T])
    norms = np.linalg.norm(rhs, axis=0)
    _warn_if_short(np.max(np.linalg.norm(times(u) - rhs, axis=0) / np.where(norms > 0, norms, 1)), problem.tol)
    return root * u


def _warn_if_short(residual: float, tol: float) -> None:
    if residual > 100 * tol:
        warnings.warn(
            f"The solve stopped at a relative residual of {residual:.1e}. A larger alpha would go further.",
            ConvergenceWarning,
            stacklevel=4,
        )
