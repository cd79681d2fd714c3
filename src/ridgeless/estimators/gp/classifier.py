import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.solvers.base import Solver
from ridgeless.estimators.classifier import KernelClassifier
from ridgeless.estimators.gp.base import SHARED_DOCS, GaussianProcess
from ridgeless.estimators.gp.evidence import Evidence
from ridgeless.estimators.gp.priors import prior_of
from ridgeless.fitting.learning.averaging import averaged_logits
from ridgeless.fitting.learning.laplace import Labels, find_mode, laplace_loss
from ridgeless.fitting.learning.parameters import Parameters
from ridgeless.fitting.rows import Array
from ridgeless.fitting.training import Training
from ridgeless.inspection.subject import Predictor, Subject
from ridgeless.kernels import Kernel
from ridgeless.kernels.scaled import ScaledKernel

# These are the variances of an intercept's prior, and of the scores when learning starts.
_INTERCEPT_VARIANCE = 100.0
_FIRST_VARIANCE = 4.0
# Newton's method takes about so many steps to the mode.
_USUAL_STEPS = 10


class GPClassifier(GaussianProcess, KernelClassifier):
    __doc__ = f"""Gaussian process classification, by Laplace's approximation.

    The likelihood is logistic for two classes, and softmax for more. An intercept has a normal prior of variance 100.

    Parameters
    ----------
    {SHARED_DOCS}"""

    _MOST_EXACT = 1000

    def __init__(
        self,
        kernel: str | Kernel = "matern52",
        *,
        optimize: bool = True,
        centers: Any = "auto",
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(kernel, bandwidth=1.0, centers=centers, fit_intercept=fit_intercept, solver=solver, tol=tol)
        self.optimize = optimize
        self.device = device
        self.memory = memory
        self.random_state = random_state
        self.verbose = verbose

    def latent_mean_and_variance(self, X: Any) -> tuple[Array, Array]:
        """Return the latent scores' posterior mean and variance, each (n_rows, n_classes), or (n_rows,) for two.

        The first call factors K, and later calls use that factor again. `predict` needs only the mean.
        """
        check_is_fitted(self)
        return self._latent(self._queries(X))

    def decision_function(self, X: Any) -> Array:
        """Return the logits of `predict_proba`, of shape (n_rows, n_classes), or (n_rows,) for two classes."""
        return averaged_logits(*self.latent_mean_and_variance(X))

    def predict_proba(self, X: Any) -> Array:
        """Return the classes' probabilities, averaged over the posterior, of shape (n_rows, n_classes)."""
        logits = self.decision_function(X)
        return self._outputs(logits.reshape(len(logits), -1))

    def _latent(self, x: Array) -> tuple[Array, Array]:
        mean = self._scores_of_features(x)
        return mean, self.posterior_.predictive_std(self.expansion_, x, self._context()).reshape(mean.shape) ** 2

    def _outputs(self, scores: Array) -> Array:
        return expit(np.hstack([-scores, scores])) if scores.shape[1] == 1 else softmax(scores, axis=1)

    def _subject(self) -> Subject:
        """The logistic likelihood has no left-out scores in closed form, so they come from refits."""
        subject = super()._subject()
        count = len(self.classes_)

        def predict(x: Array) -> Array:
            return self._outputs(averaged_logits(*self._latent(x)).reshape(x.shape[0], -1))

        def refit(x: Array, targets: Array, weights: Array) -> Predictor:
            if len(seen := np.unique(targets)) == 1:
                return lambda new: np.tile(np.eye(count)[seen], (new.shape[0], 1))
            where: dict[str, Any] = {"fit_intercept": self.fit_intercept, "device": self.device, "memory": self.memory}
            model = GPClassifier(self.kernel_, optimize=False, **where).fit(x, targets, weights)
            return lambda new: model.predict_proba(new) @ np.eye(count)[seen]

        # The posterior's weights are those of Newton's last step, and not the rows' own.
        record = subject.record
        geometry = subject.geometry
        geometry = replace(geometry, weights=np.bincount(record.rows, record.weights)) if record else geometry
        return replace(subject, predict=predict, geometry=geometry, refit=refit, left_out=None, calibrated=True)

    def _plan(self, training: Training) -> Plan:
        """Each of Newton's steps is a ridge fit in float64, and with centres it forms the whole normal matrix."""
        plan = replace(training, settings=replace(training.settings, dtype=torch.float64)).plan()
        hardware = training.settings.context.hardware
        centres = training.count or 0
        normal = 3 * len(training.rows.weights) * centres**2 * hardware.float64_slowdown / hardware.flops
        return replace(plan, seconds=_USUAL_STEPS * max(plan.seconds, normal))

    def _encode(self, y: Array, classes: Array | None) -> Array:
        return super()._encode(column_or_1d(y, warn=True), classes)

    def _learned(self, training: Training, evidence: Evidence, show: Callable[[str], None]) -> Training:
        rows = training.rows
        kernel = self._start(training, evidence)
        constant = self._constant
        shares = (rows.targets + 1) / 2 if len(self.classes_) == 2 else rows.targets

        def labels(index: Array | slice) -> Labels:
            return Labels(evidence.tensor(shares[index]), evidence.tensor(rows.weights[index, None]))

        if self.optimize:
            parameters = Parameters(kernel, evidence.sample, _FIRST_VARIANCE, self.fit_intercept)
            coef = None

            def step(logs: Tensor, index: Array) -> Tensor:
                nonlocal coef
                gram = parameters.matrix(logs, evidence.x(index)) + constant
                value, coef = laplace_loss(gram, labels(index), coef if evidence.learns_exactly else None)
                show(f"learning the kernel: log likelihood {-float(value.detach()):.6g} on {len(index):,} rows")
                return value

            kernel = parameters.kernel(evidence.minimise(step, parameters.start, parameters.steps))

        def whole(index: Array) -> Tensor:
            x = evidence.x(index)
            return laplace_loss(kernel(x, x) + constant, labels(index))[0]

        show("finding the mode")
        self.log_marginal_likelihood_ = -evidence.total(whole)
        self.likelihood_is_exact_ &= len(self.classes_) == 2
        training = replace(training, problem=replace(training.problem, fit_intercept=False))
        training = self._with(training, kernel + constant, 1.0).placed()
        everything = labels(slice(None))
        alpha, scores, converged = find_mode(prior_of(training, evidence), everything)
        if not converged:
            message = "Newton's method stopped short of the posterior's mode. Give the kernel a smaller amplitude."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        # At the mode, Newton's next step is this weighted ridge fit, and it gives the same function.
        weights = everything.ridge_weights(scores)
        problem = replace(training.problem, targets=scores + alpha / weights, ridges=weights[:, 0].reciprocal())
        rows = replace(rows, weights=weights[:, 0].cpu().numpy())
        return replace(training, problem=problem, rows=rows, settings=replace(training.settings, dtype=torch.float64))

    def _solve(self, training: Training) -> None:
        """The fit's kernel has the intercept's prior as a last term, which becomes the intercept."""
        super()._solve(training)
        function = self.expansion_
        kernel = training.problem.kernel.formula.arguments()["left"]
        intercept = self._constant * function.coef.sum(0)
        kept = {name: value for name, value in vars(self).items() if name in ("record_", "centre_distances_")}
        self.expansion_ = replace(function, kernel=ScaledKernel(kernel), intercept=intercept)
        self.__dict__.update(kept)
        self.posterior_ = replace(self.posterior_, fit_intercept=bool(self.fit_intercept))

    @property
    def _constant(self) -> float:
        return _INTERCEPT_VARIANCE * self.fit_intercept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags
