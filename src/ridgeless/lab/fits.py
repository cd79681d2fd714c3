"""The paper's two kinds of fit, on the engine. Several labellings of the same rows share one K."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ridgeless.engine.solvers.eigenpro import AuthorsEigenPro, EigenPro
from ridgeless.estimators import KernelRegressor
from ridgeless.fitting.progress import FitState
from ridgeless.fitting.rows import Array
from ridgeless.lab.estimates import Estimate
from ridgeless.lab.spectra import Spectrum
from ridgeless.lab.task import Task

KERNELS = ("laplace", "gaussian")
TOL = 1e-3
# Independent draws of pure noise are fitted at once and averaged.
_NOISE_DRAWS = 32
# A run has diverged when its residual has grown by this factor from its least.
_DIVERGENCE_FACTOR = 3
# On more rows an epoch is so dear that a finished labelling of many columns must not ride along.
_MIN_ROWS_TO_FIT_ALONE = 20_000


class _Snapshot(NamedTuple):
    coef: Array
    train_scores: Array
    epoch: int | None = None
    ridge: float = 0.0


@dataclass(frozen=True)
class ScoredFit:
    """A fitted function, held as its scores of shape (n_rows, n_columns) on the training and the test rows."""

    train_scores: Array
    test_scores: Array
    norm: float
    residual: float
    epoch: int | None = None
    norm_se: float = math.nan

    def measures(self, task: Task, labels: Array, noise: float | None = None) -> dict[str, Any]:
        own = {"norm": self.norm, "norm_se": self.norm_se, "residual": self.residual}
        return task.train_measures(self.train_scores, labels) | task.test_measures(self.test_scores, noise) | own


def kernel_machine(task: Task, name: str, **settings: Any) -> KernelRegressor:
    """Return an unfitted model as in the paper, with the task's bandwidth and no intercept."""
    model = KernelRegressor(task.kernel(name), bandwidth=task.bandwidth(name), fit_intercept=False, tol=TOL)
    return model.set_params(**settings)


def interpolate(task: Task, name: str, labellings: list[Array], **settings: Any) -> list[ScoredFit]:
    """Fit the interpolant of least norm for each labelling."""
    return ridge_path(task, name, labellings, [0.0], **settings)


def ridge_path(
    task: Task, name: str, labellings: list[Array], ridges: Sequence[float], **settings: Any
) -> list[ScoredFit]:
    """Fit each labelling at the first ridge, then each at the next."""
    last: deque[FitState] = deque(maxlen=1)
    model = kernel_machine(task, name, callback=last.append, **settings)
    snapshots = []
    for ridge in ridges:
        model.set_params(ridge=ridge).fit(task.x, _targets(task, labellings))
        # A converged fit ends on a verified pass, which saves computing its training scores again.
        scores = last[0].train_scores if last[0].residual == model.residual_ else model.predict(task.x)
        snapshots += _split(_Snapshot(model.dual_coef_, scores, ridge=ridge), len(labellings))
    return _scored_fits(task, model, snapshots, labellings * len(ridges))


def fit_pure_noise(task: Task, name: str, seed: int, ridge: float = 0.0) -> tuple[KernelRegressor, Estimate]:
    """Fit noise of variance 1. The best prediction is 0, so the mean of f² on the test rows is the excess risk."""
    noise = np.random.default_rng(seed).standard_normal((len(task.x), _NOISE_DRAWS))
    model = kernel_machine(task, name, ridge=ridge, random_state=seed).fit(task.x, noise)
    squares = np.square(model.predict(task.x_test))
    variance = sum(means.var() / len(means) for means in (squares.mean(axis=0), squares.mean(axis=1)))
    return model, Estimate.independent(squares.mean(), math.sqrt(variance))


def train_by_epoch(task: Task, name: str, epochs: int, seed: int) -> list[ScoredFit]:
    """Run EigenPro on the task's labels, and return the fit after each epoch."""
    snapshots: list[_Snapshot] = []

    def record(state: FitState) -> bool:
        snapshots[state.n_iter - 1 :] = [_Snapshot(state.dual_coef, state.train_scores, state.n_iter)]
        return False

    model = _eigenpro(task, name, [task.labels], epochs, seed, record)
    return _scored_fits(task, model, snapshots, [task.labels] * len(snapshots))


def overfit(task: Task, name: str, labellings: list[Array], epochs: int, seed: int, **settings: Any) -> list[ScoredFit]:
    """Run EigenPro on each labelling until it is overfitted, or for at most `epochs`."""
    many_columns = task.encode(task.labels[:1]).size > 1
    if len(labellings) > 1 and many_columns and len(task.x) >= _MIN_ROWS_TO_FIT_ALONE:
        return [fit for labels in labellings for fit in overfit(task, name, [labels], epochs, seed, **settings)]
    latest: dict[int, _Snapshot] = {}
    done: set[int] = set()

    def record(state: FitState) -> bool:
        if state.n_iter == 1:
            done.clear()
        together = _Snapshot(state.dual_coef, state.train_scores, state.n_iter)
        for i, snapshot in enumerate(_split(together, len(labellings))):
            if i not in done:
                latest[i] = snapshot
                if task.is_overfitted(snapshot.train_scores, labellings[i]):
                    done.add(i)
        return len(done) == len(labellings)

    model = _eigenpro(task, name, labellings, epochs, seed, record, **settings)
    return _scored_fits(task, model, list(latest.values()), labellings)


def scores_with(model: KernelRegressor, coefs: list[Array], x: Array) -> list[Array]:
    """Evaluate many coefficient arrays on the model's rows, for the price of one K(x, rows)."""
    fitted = model.model_
    expansion = fitted.function.main_expansion
    assert expansion is not None
    coef = np.hstack(coefs)
    stacked = replace(expansion, coef=coef, intercept=np.zeros(coef.shape[1]))
    return np.hsplit(stacked.predict(x, fitted.resources.context()), len(coefs))


def kernel_matrix(task: Task, name: str, dtype: torch.dtype) -> Tensor:
    """Return all of K, of shape (n_rows, n_rows)."""
    kernel = task.kernel(name)
    centre = task.x.mean(axis=0) if kernel.is_stationary() else 0
    x = torch.tensor((task.x - centre) / task.bandwidth(name), dtype=dtype, device="cpu")
    return kernel(x, x)


def spectrum_of(task: Task, name: str) -> Spectrum:
    return Spectrum.of(kernel_matrix(task, name, torch.float64).numpy())


def _eigenpro(
    task: Task,
    name: str,
    labellings: list[Array],
    epochs: int,
    seed: int,
    record: Callable[[FitState], bool],
    **settings: Any,
) -> KernelRegressor:
    """Train by the authors' method until `record` says stop. If that diverges, start again with the cautious step."""
    least = 1.0
    diverged = False

    def watch(state: FitState) -> bool:
        nonlocal least, diverged
        diverged = not state.residual <= _DIVERGENCE_FACTOR * least
        least = min(least, max(state.residual, TOL))  # below the tolerance, round-off makes the residual jump
        return diverged or finished(state)

    def finished(state: FitState) -> bool:
        return record(state) or state.n_iter == epochs

    # The callback stops the fit, so `tol` is out of reach on purpose.
    model = kernel_machine(task, name, dtype="float32", tol=1e-9, max_iter=epochs, random_state=seed, **settings)
    model.set_params(solver=AuthorsEigenPro(), callback=watch).fit(task.x, _targets(task, labellings))
    if diverged:
        warnings.warn("The authors' EigenPro diverged, so these epochs are those of EigenPro().", stacklevel=2)
        model.set_params(solver=EigenPro(), callback=finished).fit(task.x, _targets(task, labellings))
    return model


def _targets(task: Task, labellings: list[Array]) -> Array:
    return np.hstack([task.encode(labels) for labels in labellings])


def _split(together: _Snapshot, parts: int) -> list[_Snapshot]:
    """Give each labelling its own columns."""
    coefs = np.hsplit(together.coef, parts)
    scores = np.hsplit(together.train_scores, parts)
    return [_Snapshot(*pair, together.epoch, together.ridge) for pair in zip(coefs, scores, strict=True)]


def _scored_fits(
    task: Task, model: KernelRegressor, snapshots: list[_Snapshot], labellings: list[Array]
) -> list[ScoredFit]:
    tests = scores_with(model, [snapshot.coef for snapshot in snapshots], task.x_test)
    functions = []
    for (coef, train, epoch, ridge), test, labels in zip(snapshots, tests, labellings, strict=True):
        targets = task.encode(labels)
        residual = np.linalg.norm(train + ridge * coef - targets) / np.linalg.norm(targets)
        norm = float(np.sqrt(np.vdot(coef, train).clip(min=0)))  # ‖f‖² = αᵀKα
        functions.append(ScoredFit(train, test, norm, float(residual), epoch, norm * _relative_error_of_norm(coef)))
    return functions


def _relative_error_of_norm(coef: Array) -> float:
    """Treat ‖f‖² as a sum over random rows. Leaving one out lowers it by αᵢ²/(K⁻¹)ᵢᵢ, so in rough proportion to αᵢ²."""
    shares = np.square(coef, dtype=float).sum(axis=1)
    return float(shares.std() / (2 * shares.mean() * math.sqrt(len(shares)))) if shares.any() else 0.0
