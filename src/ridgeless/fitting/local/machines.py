"""The local estimators. Each reads rows, labels and left-out errors as its `CV` form does, and has other scores."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.estimators.base import KernelMachine
from ridgeless.estimators.classifier import KernelClassifier
from ridgeless.estimators.cv import KernelClassifierCV, KernelRegressorCV
from ridgeless.estimators.inspection import Inspection
from ridgeless.estimators.regressor import KernelRegressor
from ridgeless.fitting.local.blend import Blend
from ridgeless.fitting.local.fitting import LocalFit
from ridgeless.fitting.progress import status_line
from ridgeless.fitting.rows import Array, plain_array
from ridgeless.fitting.settings import Settings
from ridgeless.fitting.training import Training
from ridgeless.fitting.tuning import Tuned
from ridgeless.inspection.geometry import Geometry
from ridgeless.inspection.machine import Machine
from ridgeless.kernels import Kernel

_SMALLEST_CELL = 10
# A cell is a small exact fit in one thread, so its estimator must leave these unset.
_NOT_FOR_CELLS = ("centers", "callback", "checkpoint", "distributed", "class_weight", "cv")

_SHARED_DOCS = """cell_size : int or "auto"
        The rows in a cell. "auto" is 400 for up to 4 columns and otherwise 1,500, or all of up to 2,000 rows.
    device, memory, distributed, random_state, verbose
        These are as in `KernelRegressor`, and take the place of the estimator's own.

    Attributes
    ----------
    n_cells_, exact_
        The number of cells, and whether there is only one.
    X_fit_, n_centers_
        The distinct training rows of positive weight, and their number.
    global_ : KernelRegressor or KernelRegressorCV
        The fit of a sample that takes over away from the rows. It has one target for each column of scores.
    kernel_, bandwidth_, ridge_
        The cells' kernel, with any scales of the columns, and the medians of their bandwidths and ridges.
    left_out_predictions_ : ndarray of shape (n_rows,) or (n_rows, n_columns)
        Each training row's blended scores from its cells without it or its copies, and NaN where there are none.
    left_out_score_ : float
        What `score` gives on those.
    residual_, n_iter_, jitter_, rkhs_norm_, converged_, solver_
        Those of the worst cell.
    n_merged_, plan_, report_
        These are as in `KernelRegressor`.
"""


class LocalMachine(KernelMachine):
    """A fitted local machine is a `blend_` and a `global_`, in place of one expansion."""

    estimator: Any
    cell_size: int | str
    blend_: Blend
    global_: KernelRegressor
    left_out_predictions_: Array
    _calibrate: Callable[[Tuned], None]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the cells, for arguments as `KernelRegressor.fit` takes them, with a dense X."""
        with self._all_or_nothing():
            local = self._local_fit(X, y, sample_weight)
            training = local.training
            template = local.template
            training.joined({"cell_size": local.size, "estimator": str(template and template.get_params())})
            if type(template) is KernelRegressor:
                training.warn_of_doubts(interpolates=template.ridge == 0, bandwidth_given=False)
            with status_line(bool(self.verbose) and training.settings.context.group.leads) as announce:
                self.blend_, self.global_, self.report_, scores = local.run(announce)
            self._calibrate(Tuned(training, scores[training.rows.group], {}))
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of the whole fit, without fitting."""
        unfitted: Self = clone(self)
        return unfitted._local_fit(X, y, sample_weight).plan()

    def to_module(self) -> NoReturn:
        """Refuse, since a blend of cells is not one layer of kernel units."""
        raise InputError("A local fit is not one network. Fit a kernel estimator with centers='auto' instead.")

    def get_metadata_routing(self) -> Any:
        return BaseEstimator.get_metadata_routing(self)  # There is no splitter to take groups.

    @property
    def X_fit_(self) -> Array:  # type: ignore[override]
        return self.blend_.x

    @property
    def n_cells_(self) -> int:
        return len(self.blend_.cells)

    @property
    def kernel_(self) -> Kernel:
        return self.blend_.cells[0].kernel.formula

    @property
    def bandwidth_(self) -> float:  # type: ignore[override]
        return float(np.median([cell.kernel.bandwidth for cell in self.blend_.cells]))

    @property
    def ridge_(self) -> float:
        return float(np.median([cell.ridges for cell in self.blend_.cells]))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "blend_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _local_fit(self, X: Any, y: Any, sample_weight: Any) -> LocalFit:
        size = self.cell_size
        template = self._template()
        if not (isinstance(size, Integral) and int(size) >= _SMALLEST_CELL) and str(size) != "auto":
            raise InputError(f"cell_size must be 'auto' or a whole number from {_SMALLEST_CELL} up; got {size!r}.")
        settings = Settings.of(SimpleNamespace(**vars(template or KernelRegressor()) | self.get_params(deep=False)))
        with settings.context.group.together():
            examples = self._examples(_dense(X), y, sample_weight, None, True)
            if template and (kernel := self._placed(settings.kernel)) is not settings.kernel:
                template = template.set_params(kernel=kernel)
                settings = replace(settings, kernel=kernel)
            training = Training.of(examples, settings)
        n, d = training.rows.x.shape
        size = LocalFit.automatic_size(n, d) if isinstance(size, str) else min(int(size), n)
        if settings.linear and size <= d + 1:
            raise InputError(
                f"With a linear trend in {d:,} column(s), a cell needs more than {d + 1:,} distinct rows, and has "
                f"{size:,}. Give more rows or a larger cell_size, or fewer columns."
            )
        return LocalFit(training, template, size, is_classifier(self), {"device": self.device, "memory": self.memory})

    def _template(self) -> KernelRegressor | None:
        """Return the estimator as a regressor of the scores, which has no need for every class."""
        if self.estimator is None:
            return None
        kinds = (KernelClassifier, KernelClassifierCV) if is_classifier(self) else (KernelRegressor, KernelRegressorCV)
        if type(self.estimator) not in kinds:
            names = " or ".join(kind.__name__ for kind in kinds)
            raise InputError(f"estimator must be None, or a {names}; got {self.estimator!r}.")
        given = self.estimator.get_params(deep=False)
        for name in _NOT_FOR_CELLS:
            if given.get(name) is not None and given[name] is not False:
                remedy = f"Give it to {type(self).__name__} itself" if name in self.get_params() else "Leave it unset"
                raise InputError(f"The estimator of a cell cannot have {name}. {remedy}.")
        given.pop("class_weight", None)
        return (KernelRegressor if type(self.estimator) is kinds[0] else KernelRegressorCV)(
            **given | {"verbose": False}
        )

    def _queries(self, X: Any) -> Array:
        return super()._queries(_dense(X))

    def _geometry(self) -> Geometry:
        kernel = replace(self.blend_.cells[0].kernel, bandwidth=self.bandwidth_)
        return Geometry(kernel, self.blend_.x, self.blend_.weights, self._context())

    def _inspection(self) -> Inspection:
        """One machine with the cells' median settings stands for them all."""
        geometry = self._geometry()
        cells = self.blend_.cells
        ridges = np.median([cell.ridges for cell in cells], axis=0)
        linear = self.global_.posterior_.linear
        machine = Machine(geometry.kernel, ridges, self.blend_.fit_intercept, linear, geometry.context)
        return Inspection(self, geometry, machine, getattr(self, "record_", None), len(cells[0].members))

    def _scores_of_features(self, x: Array, then: Callable[[Array], Array] = np.asarray) -> Array:
        context = self._context()
        scores = self.blend_.predict(x, lambda far: self.global_.expansion_.predict(far, context), context)
        return then(scores.reshape(-1, *self.left_out_predictions_.shape[1:]))


def _dense(X: Any) -> Any:
    if sparse.issparse(X := plain_array(X)):
        raise InputError("Local fits cut dense rows, and X is sparse. Give X.toarray(), or use centers='auto'.")
    return X


class LocalRegressor(LocalMachine, KernelRegressorCV):  # type: ignore[misc]
    __doc__ = f"""Exact kernel regressions on overlapping cells, blended without jumps, in time linear in the rows.

    Parameters
    ----------
    estimator : KernelRegressor or KernelRegressorCV, optional
        A copy is fitted to each cell. Without it, left-out errors choose the kernel, the scales and the ridge.
    {_SHARED_DOCS}"""

    def __init__(
        self,
        estimator: KernelRegressor | None = None,
        cell_size: int | str = "auto",
        *,
        device: str = "auto",
        memory: int | str = "auto",
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cell_size = cell_size
        self.verbose = verbose
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the blend of the cells' predictions, and with `return_std` that of their standard deviations.

        X has shape (n_rows, n_features), and each result (n_rows,) or (n_rows, n_targets).
        """
        scores = self._scores(X)
        far = self.global_
        context = self._context()
        if not return_std:
            return scores
        std = self.blend_.predictive_std(
            self._queries(X), lambda x: far.posterior_.predictive_std(far.expansion_, x, context), context
        )
        return scores, std.reshape(scores.shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return bounds that hold about `coverage` of new targets, as `KernelRegressorCV.predict_interval` does."""
        check_is_fitted(self)
        if not len(self.left_out_errors_):
            raise InputError("Intervals come from left-out rows, and X had only one distinct row. Fit more.")
        return super().predict_interval(X, coverage)


class LocalClassifier(LocalMachine, KernelClassifierCV):  # type: ignore[misc]
    __doc__ = f"""Exact kernel classifiers on overlapping cells, blended without jumps, in time linear in the rows.

    Parameters
    ----------
    estimator : KernelClassifier or KernelClassifierCV, optional
        Its settings fit each cell. Without it, left-out errors choose the kernel, the scales and the ridge.
    class_weight : dict or "balanced", optional
        As in `KernelClassifierCV`.
    {_SHARED_DOCS}"""

    def __init__(
        self,
        estimator: KernelClassifier | None = None,
        cell_size: int | str = "auto",
        *,
        class_weight: dict[Any, float] | str | None = None,
        device: str = "auto",
        memory: int | str = "auto",
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cell_size = cell_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state
