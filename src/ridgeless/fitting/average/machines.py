"""The estimators that average kernel machines. They take a table's features, and `tables` puts the two together."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.estimators.base import KernelMachine
from ridgeless.estimators.cv import KernelClassifierCV, KernelRegressorCV
from ridgeless.fitting.average.cost import affordable, plan_average
from ridgeless.fitting.average.inspection import subject_of_average
from ridgeless.fitting.average.members import Member, Workshop
from ridgeless.fitting.average.mixture import Mixture
from ridgeless.fitting.average.parts import Holdout, Part
from ridgeless.fitting.average.procedure import Average, average
from ridgeless.fitting.folds import make_folds
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import Tuned
from ridgeless.inspection.geometry import Geometry
from ridgeless.inspection.subject import Subject


class EnsembleMachine(KernelMachine):
    """A fitted average is its `members_` and their `mixture_`. The usual attributes describe the heaviest member."""

    time_limit: float | None
    cv: Any
    blocks: Any
    members_: list[Member]
    mixture_: Mixture
    _calibrate: Callable[[Tuned], None]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn, weigh and fit the members, for arguments as `KernelRegressorCV.fit` takes them."""
        deadline = time.perf_counter() + (self.time_limit or math.inf)
        classes = is_classifier(self)
        with self._all_or_nothing(), status_line(bool(self.verbose)) as announce:
            training = self._affordable(X, y, sample_weight)
            training.warn_if_long(plan_average)
            training.plan()  # What does not fit in memory is refused before the learning.
            rows = training.rows
            context = training.settings.context
            folds = make_folds(self.cv, X, y, groups, rows.examples.kept, classes)
            holdout = Holdout.of(training, folds, classes, replace(context).rng)
            settings = replace(training.settings, centres=training.centres, verbose=False)
            workshop = Workshop(rows.x, settings, classes, self.blocks or [], not rows.examples.score_shape)
            everything = Part(np.arange(len(rows.weights)), rows.targets, rows.weights)
            found = average(workshop, holdout, everything, deadline, announce)
            self._take(found, rows.merged)
            self._remember(training)

            by_row = np.full(rows.targets.shape, np.nan)
            by_row[holdout.test.index] = self._as_scores(found.left_out)
            scores = np.full(rows.examples.targets.shape, np.nan)
            tested = holdout.examples[1]
            scores[tested] = by_row[rows.group[tested]]
            attributes = self._of_tuning(found.tuner, rows.x[holdout.train.index[:1000]])
            self._calibrate(Tuned(training, scores, attributes, [holdout.examples] if folds else (), groups))
            self.report_.warn_of_shortfalls(self.tol)
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of a member's last fit, with the time of the whole average."""
        unfitted: Self = clone(self)
        plan = plan_average(unfitted._affordable(X, y, sample_weight))
        return replace(plan, seconds=min(plan.seconds, self.time_limit or math.inf))

    def to_module(self) -> nn.Sequential:
        """Return the fitted scores as a float64 network, differentiable in its input."""
        check_is_fitted(self)
        return nn.Sequential(_Average([member.expansion.to_module() for member in self.members_], self._mixed))

    def joint_scores(self, x: Array) -> Array:
        """Return the scores that one machine would need in order to predict as the average does."""
        return self.mixture_.joint(self._member_scores(x)).numpy().reshape(-1, *self.dual_coef_.shape[1:])

    def from_joint_scores(self, scores: Array) -> Array:
        outputs = self.mixture_.alone()([torch.from_numpy(scores.reshape(len(scores), -1))])
        return self._as_scores(outputs).numpy().reshape(scores.shape)

    def stand_alone(self) -> None:
        """Make the present `expansion_`, which was fitted to the joint scores, the only member."""
        only = Member(self.members_[0].name, self.members_[0].ridge, self.expansion_, self.report_, self.posterior_)
        self.members_, self.mixture_ = [only], self.mixture_.alone()

    @property
    def weights_(self) -> Array:
        return self.mixture_.weights / self.mixture_.weights.sum()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _affordable(self, X: Any, y: Any, sample_weight: Any) -> Training:
        training = self._training(X, y, sample_weight)
        if len(training.rows.weights) < 5 or not isinstance(training.rows.x, np.ndarray):
            raise InputError("An average of machines needs dense rows, at least 5 of them distinct.")
        if getattr(self, "multilabel_values_", None) is not None:
            raise InputError("An average of machines takes one label for each row. Use KernelClassifierCV.")
        return affordable(training, self.time_limit)

    def _take(self, found: Average, merged: int) -> None:
        heaviest = found.members[0]
        worst = max((one.report for one in found.members), key=lambda own: own.residual)
        self.members_ = found.members
        self.mixture_ = found.mixture
        self.ridge_ = heaviest.ridge
        self.expansion_ = heaviest.expansion
        self.posterior_ = heaviest.posterior
        self.report_ = replace(heaviest.report, residual=worst.residual, status=worst.status, merged_rows=merged)

    def _of_tuning(self, tuner: Any, sample: Array) -> dict[str, Any]:
        """Return the attributes of a tuned estimator. A learned kernel's metric is that of its radial part."""
        if self.members_[0].name == "tuned":
            return {name: getattr(tuner, name) for name in ("cv_results_", "metric_", "feature_importances_")}
        metric = self.members_[0].metric.to_coordinates(
            torch.ones(1, sample.shape[1], dtype=torch.float64, device="cpu")
        )
        reach = metric[0].square().numpy() * sample.var(0)
        importances = tuner.feature_importances_ if tuner else reach / (reach.sum() or 1)
        results = tuner.cv_results_ if tuner else {}
        return {"cv_results_": results, "metric_": metric[0].square().numpy(), "feature_importances_": importances}

    def _as_scores(self, outputs: Any) -> Any:
        """Probabilities are put on the scale of the other classifiers' scores, which is ±1 for two classes."""
        return outputs[..., 1:] - outputs[..., :1] if is_classifier(self) and outputs.shape[-1] == 2 else outputs

    def _mixed(self, scores: list[Tensor]) -> Tensor:
        return self._as_scores(self.mixture_(scores))

    def _member_scores(self, x: Array) -> list[Tensor]:
        context = self.posterior_.remaining(self.expansion_, self._context())
        return [torch.from_numpy(one.expansion.predict(x, context).reshape(x.shape[0], -1)) for one in self.members_]

    def _scores_of_features(self, x: Array, then: Callable[[Array], Array] = np.asarray) -> Array:
        return then(self._mixed(self._member_scores(x)).numpy().reshape(-1, *self.dual_coef_.shape[1:]))

    def _geometry(self) -> Geometry:
        geometry = super()._geometry()
        record = getattr(self, "record_", None)
        weights = geometry.weights if record is None else np.bincount(record.rows, record.weights)
        return replace(geometry, kernel=self.members_[0].metric, weights=weights)

    def _subject(self) -> Subject:
        check_is_fitted(self)
        settings = replace(Settings.of(self), centres=None, verbose=False, context=self._context())
        workshop = Workshop(self.X_fit_, settings, is_classifier(self), [])
        return subject_of_average(super()._subject(), self.members_, self.mixture_, workshop)


class _Average(nn.Module):
    def __init__(self, members: list[nn.Sequential], mix: Callable[[list[Tensor]], Tensor]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.mix = mix

    def forward(self, x: Tensor) -> Tensor:
        return self.mix([member(x) for member in self.members])


class EnsembleRegressor(EnsembleMachine, KernelRegressorCV):
    """The estimator within a `TableRegressor`. The features of each of its `blocks` share a scale and a kernel."""

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        centers: Any = "auto",
        cv: Any = None,
        blocks: Any = None,
        tol: float = 1e-3,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(centers=centers, cv=cv, tol=tol, device=device, memory=memory, random_state=random_state)
        self.time_limit = time_limit
        self.blocks = blocks
        self.verbose = verbose

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the average, and with `return_std` the heaviest member's standard deviation, in the target's units."""
        if not return_std:
            return super().predict(X)
        (values, std) = super().predict(X, return_std=True)
        transform = self.mixture_.transform
        assert transform is not None
        return values, std * transform.slope(values)

    @property
    def transform_(self) -> str:
        return self.mixture_.transform.name if self.mixture_.transform else "none"


class EnsembleClassifier(EnsembleMachine, KernelClassifierCV):
    """The estimator within a `TableClassifier`. The features of each of its `blocks` share a scale and a kernel."""

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        centers: Any = "auto",
        cv: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        blocks: Any = None,
        tol: float = 1e-3,
        device: str = "auto",
        memory: int | str = "auto",
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(centers=centers, cv=cv, tol=tol, device=device, memory=memory, random_state=random_state)
        self.time_limit = time_limit
        self.blocks = blocks
        self.class_weight = class_weight
        self.verbose = verbose

    def _outputs(self, scores: Array) -> Array:
        return self._by_class(scores)  # They are probabilities already, and need no link.
