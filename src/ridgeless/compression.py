"""Turn a fitted model into one of fewer centres."""

import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from ridgeless.errors import InputError
from ridgeless.estimators import KernelClassifierCV, KernelRegressor, KernelRegressorCV, KernelRidge
from ridgeless.estimators.base import KernelMachine
from ridgeless.fitting.average.machines import EnsembleMachine
from ridgeless.fitting.descent import move_centres
from ridgeless.fitting.local.machines import LocalMachine
from ridgeless.fitting.placement import rows_around
from ridgeless.fitting.rows import Array, Examples, find_rows
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Fitted, Training
from ridgeless.kernels.precomputed import Precomputed
from ridgeless.model.posterior import Posterior
from ridgeless.storage.files import Parts

# The change is measured on a tenth of the rows, and at most so many.
_CHECKED_ROWS = 2000
# With fewer rows than these, for each new centre or in all, more are made up around them.
_ROWS_EACH = 10
_FEWEST_ROWS = 3000
# The targets are a model's own scores, so the ridge need only keep the coefficients small.
_RIDGE = 1e-6
_TOL = 1e-3


@dataclass(frozen=True)
class Compression:
    """What `compress` changed.

    Attributes
    ----------
    n_before, n_centers : int
        The centres before and after.
    n_kept_rows : int
        So many of the new centres are exactly rows of the old model.
    n_checked : int
        The changes were measured on so many points that were left out of a trial compression: rows of the old
        model, and if it had few, points that were made up around them.
    rms_change, max_change : float
        How far the scores moved there, as shares of their standard deviation.
    changed_labels : float or None
        For a classifier, the share of those points whose prediction changed.
    """

    n_before: int
    n_centers: int
    n_kept_rows: int
    n_checked: int
    rms_change: float
    max_change: float
    changed_labels: float | None


def compress(model: Any, centers: int) -> Any:
    """Return a copy of a fitted model with fewer centres, fitted to the model's own scores at its rows.

    Parameters
    ----------
    model : estimator
        Anything that `save` takes. A `KernelRidge` must have the "rbf" kernel.
    centers : int

    Returns
    -------
    estimator
        It has the same steps and methods. Its last step's `compression_` says how far the predictions moved.
    """
    parts = Parts.of(model)
    return replace(parts, estimator=compress_estimator(parts.estimator, centers)).whole()


def compress_estimator(model: Any, count: int) -> Any:
    if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
        raise InputError(f"centers must be a whole number from 1 up; got {count!r}.")
    source = model
    model = _as_machine(model)
    rows = source.X_fit_ if isinstance(source, LocalMachine) else model.X_fit_
    if count >= (n := rows.shape[0]):
        raise InputError(f"The model has {n:,} centres, so {count:,} would not make it smaller. Ask for fewer.")
    context = Settings.of(_plain(model)).context
    own_rows = rows
    is_local = isinstance(source, LocalMachine)
    is_average = isinstance(model, EnsembleMachine)  # One machine, with its heaviest member's kernel, replaces all.
    weights = own_weights = np.ones(n) if is_local or is_average else 1 / model.posterior_.inverse_weights
    if (wanted := max(_ROWS_EACH * count, _FEWEST_ROWS)) > n:  # Otherwise the new function could swing between them.
        with context.computing():
            more = rows_around(rows, weights, model.expansion_.kernel, wanted, context)
        rows = sparse.vstack([rows, more], format="csr") if sparse.issparse(rows) else np.vstack([rows, more])
        weights = np.full(n + wanted, weights.sum() / (n + wanted))
    if is_local:
        scores = source._scores_of_features(rows)  # noqa: SLF001 (these rows are not the user's X)
    else:
        scores = model.joint_scores(rows) if is_average else model.expansion_.predict(rows, context)
    as_shown = model.from_joint_scores if is_average else np.asarray
    slopes = model.expansion_.slopes
    spread = np.sqrt(as_shown(scores).var(axis=0).mean()) or 1
    scores = scores if slopes is None else scores - rows @ slopes  # A linear trend is kept as it is.

    def fit(index: Array | slice, centres: Any) -> Fitted:
        kernel = model.expansion_.kernel
        targets = scores[index]
        examples = Examples(
            rows[index], targets.reshape(len(targets), -1), weights[index], weights[index] > 0, scores.shape[1:]
        )
        settings = Settings.of(_plain(model).set_params(ridge=_RIDGE * weights.mean(), centers=centres))
        return replace(Training.of(examples, settings).with_kernel(kernel), centres=settings.centres).solve(
            None, np.asarray
        )

    order = np.random.default_rng(0).permutation(len(weights))
    checked, rest = np.split(order, [min(len(order) // 10, _CHECKED_ROWS)])
    before = scores[checked]
    rest = np.sort(rest)
    trials = [fit(rest, count)[0]]
    if not sparse.issparse(rows):
        trials.append(fit(rest, move_centres(trials[0], rows[rest], scores[rest], context))[0])
    outcomes = [(trial, trial.predict(rows[checked], context)) for trial in trials]
    trial, after = min(outcomes, key=lambda outcome: np.linalg.norm(outcome[1] - before))
    expansion, report, posterior = fit(slice(None), trial.centres)

    small = copy.copy(model)
    small.centers = count
    small.solver = "auto"
    small.expansion_ = replace(expansion, slopes=slopes)
    small.report_ = report
    small.posterior_ = replace(model.posterior_, inverse_weights=posterior.inverse_weights)
    if wanted > n and np.ptp(own_weights) > 0:  # The rows that were made up blur where the weight lay.
        examples = Examples(own_rows, np.zeros((n, 1)), own_weights, own_weights > 0, ())
        training = Training.of(examples, Settings.of(_plain(model))).with_kernel(expansion.kernel)
        with context.computing():
            cells = replace(training, centres=expansion.centres).cell_weights()
        small.posterior_ = replace(model.posterior_, inverse_weights=1 / cells.clip(min=cells[cells > 0].min() / 10))
    if is_average:
        small.stand_alone()
    before = as_shown(before)
    after = as_shown(after)
    _drop_left_out(small, np.sqrt(np.mean((after - before) ** 2, axis=0)))
    change = np.abs(after - before) / spread
    small.compression_ = Compression(
        n_before=n,
        n_centers=small.n_centers_,
        n_kept_rows=int((find_rows(expansion.centres, among=own_rows) >= 0).sum()),
        n_checked=len(checked),
        rms_change=float(np.sqrt(np.mean(change**2))),
        max_change=float(change.max()),
        changed_labels=_changed_labels(model, before, after) if is_classifier(model) else None,
    )
    return small


def _plain(model: Any) -> KernelRegressor:
    kernel = model.expansion_.kernel
    where = {"device": model.device, "memory": model.memory}
    return KernelRegressor(
        kernel.formula, bandwidth=kernel.bandwidth, fit_intercept=model.fit_intercept, tol=_TOL, **where
    )


def _as_machine(model: Any) -> Any:
    if not isinstance(model, KernelMachine | KernelRidge):
        raise InputError(f"A {type(model).__name__} cannot be compressed. Give one of ridgeless's estimators.")
    check_is_fitted(model)
    if isinstance(model, LocalMachine):
        return _from_cells(model)
    if isinstance(model, KernelMachine) and isinstance(formula := model.expansion_.kernel.formula, Precomputed):
        formula.refuse("be compressed")
    return _from_kernel_ridge(model) if isinstance(model, KernelRidge) else model


def _from_cells(model: Any) -> Any:
    """Return a tuned estimator with the global fit's kernel, and all that the cells learned about the targets."""
    kind = KernelClassifierCV if is_classifier(model) else KernelRegressorCV
    machine: Any = kind(model.global_.kernel, device=model.device, memory=model.memory)
    machine.trend = model.global_.trend
    machine.expansion_ = model.global_.expansion_
    machine.report_ = model.global_.report_
    machine.posterior_ = model.global_.posterior_
    machine.cv_results_ = {}
    machine.ridge_ = float(machine.posterior_.ridges.mean())
    kept = ("left_out_", "classes_", "multilabel_values_", "link_", "n_features_in_", "feature_names_in_")
    vars(machine).update({name: value for name, value in vars(model).items() if name.startswith(kept)})
    return machine


def _from_kernel_ridge(model: KernelRidge) -> KernelRegressor:
    gamma = 1 / model.n_features_in_ if model.gamma is None else model.gamma
    if model.kernel != "rbf" or not gamma > 0:
        raise InputError(f"A KernelRidge can be compressed only with the 'rbf' kernel, not {model.kernel!r}.")
    # A fit of one row gives the regressor its attributes, and then it takes the function.
    rows = model.X_fit_.astype(np.float64)
    coef = model.dual_coef_.astype(np.float64)
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else np.ascontiguousarray(rows)
    ridges = np.broadcast_to(np.asarray(model.alpha, dtype=np.float64), coef[0].size).copy()
    machine = KernelRegressor("gaussian", bandwidth=(0.5 / gamma) ** 0.5, ridge=ridges.mean(), fit_intercept=False)
    machine.fit(rows[:1], coef[:1])
    machine.X_fit_ = rows
    machine.dual_coef_ = coef
    energy = coef * (machine.predict(rows) + coef * ridges.reshape(coef.shape[1:]))
    amplitudes = np.sqrt(np.atleast_1d(energy.mean(0)).clip(min=0))
    machine.posterior_ = Posterior(amplitudes, ridges, np.ones(len(coef)), fit_intercept=False)
    if hasattr(model, "feature_names_in_"):
        machine.feature_names_in_ = model.feature_names_in_
    return machine


def _drop_left_out(small: Any, change: Array) -> None:
    """The left-out predictions were the old model's, and would give its targets away. Intervals widen by the change."""
    if hasattr(small, "left_out_predictions_"):
        small.left_out_predictions_ = small.left_out_predictions_[:0].copy()
        small.left_out_score_ = float("nan")
    if hasattr(small, "left_out_errors_"):
        small.left_out_errors_ = np.hypot(small.left_out_errors_, change)


def _changed_labels(model: Any, before: Array, after: Array) -> float:
    old, new = map(model._labels, (before, after))  # noqa: SLF001 (the classifier's rule is not for users)
    return float(np.mean((old != new).reshape(len(old), -1).any(1)))
