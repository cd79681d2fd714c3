"""The local estimators."""

from typing import Any, ClassVar, Self

from sklearn.utils import Tags

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.errors import InputError
from ridgeless.estimators import base
from ridgeless.estimators.arrays import OnArrays
from ridgeless.estimators.plain import KernelClassifier, KernelRegressor
from ridgeless.estimators.tuned import KernelClassifierCV, KernelRegressorCV
from ridgeless.estimators.views import View
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.local.procedure import CellOptions, fit_local, plan_local, require_dense
from ridgeless.fitting.rows import Array, plain_array
from ridgeless.fitting.settings import Parameters, Search, is_precomputed, refuse_precomputed
from ridgeless.model.blend import Blend
from ridgeless.model.model import Model

# A cell is a small exact fit in one thread, so its estimator must leave these unset.
_NOT_FOR_CELLS = ("centers", "callback", "checkpoint", "distributed", "class_weight", "cv")

_SHARED_DOCS = """cell_size : int or "auto"
        The rows in a cell. "auto" is 400 for up to 4 columns and otherwise 1,500, or all of up to 2,000 rows.
    cv : int, splitter or iterable of (train, test) indices, optional
        For grouped or time-ordered rows. Its last splits hold out the rows that choose the settings and give the score.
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
        Each training row's blended scores from cells without it or its copies, and NaN where there are none.
    left_out_score_ : float
        What `score` gives on those.
    residual_, n_iter_, jitter_, rkhs_norm_, converged_, solver_
        Those of the worst cell.
    n_merged_, plan_, report_
        These are as in `KernelRegressor`.
"""


def global_estimator(model: Model) -> KernelRegressor | KernelRegressorCV | None:
    if not isinstance(model.function, Blend):
        return None
    far = model.function.far
    equations = far.function.equations
    parameters: dict[str, Any] = {
        "kernel": equations.kernel.formula,
        "fit_intercept": equations.fit_intercept,
        "trend": "linear" if equations.linear else None,
        **vars(model.resources),
    }
    if far.tuning is not None:
        return KernelRegressorCV(**parameters).wrap(far)
    return KernelRegressor(bandwidth=equations.kernel.bandwidth, ridge=equations.ridges[0], **parameters).wrap(far)


class _Local(OnArrays):
    _CELL_KINDS: ClassVar[tuple[type, type]]  # A cell's estimator is of the plain kind or of the tuned one.
    estimator: Any
    cell_size: int | str
    cv: Any

    global_ = View(global_estimator)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the cells, for arguments as `KernelRegressorCV.fit` takes them, with a dense X."""
        require_dense(plain_array(X))
        training = self._training(X, y, sample_weight)
        return self.wrap(fit_local(training, self._cell_options(), self._holdout(training, X, y, groups)))

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Return the `Plan` of the whole fit, without fitting."""
        holdout = Holdout("row" if self.cv is None else "splitter")
        return plan_local(self._training(X, y, sample_weight), self._cell_options(), holdout)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _parameters(self) -> Parameters:
        own = super()._parameters()
        if self.estimator is None:
            return own
        if type(self.estimator) not in self._CELL_KINDS:
            names = " or ".join(kind.__name__ for kind in self._CELL_KINDS)
            raise InputError(f"estimator must be None, or a {names}; got {self.estimator!r}.")
        of_cells = self.estimator.get_params(deep=False)
        if is_precomputed(of_cells["kernel"]):
            refuse_precomputed()
        for name in _NOT_FOR_CELLS:
            if of_cells.get(name) is not None and of_cells[name] is not False:
                remedy = f"Give it to {type(self).__name__} itself" if name in own else "Leave it unset"
                raise InputError(f"The estimator of a cell cannot have {name}. {remedy}.")
        return {**of_cells, **own}

    def _tunes_itself(self) -> bool:
        plain, _ = self._CELL_KINDS
        return type(self.estimator) is not plain

    def _cell_options(self) -> CellOptions:
        _, tuned = self._CELL_KINDS
        search = Search.of(self._parameters()) if type(self.estimator) is tuned else None
        return CellOptions(self.cell_size, self.estimator is not None, search)

    def _features(self, X: Any) -> Array:
        require_dense(plain_array(X))
        return super()._features(X)


class LocalRegressor(base.Regressor, _Local):
    __doc__ = f"""Exact kernel regressions on overlapping cells, blended without jumps, in time linear in the rows.

    Parameters
    ----------
    estimator : KernelRegressor or KernelRegressorCV, optional
        Its settings fit each cell. Without it, left-out errors choose the kernel, the scales and the ridge.
    {_SHARED_DOCS}"""

    _CELL_KINDS = (KernelRegressor, KernelRegressorCV)

    def __init__(
        self,
        estimator: KernelRegressor | KernelRegressorCV | None = None,
        cell_size: int | str = "auto",
        *,
        cv: Any = None,
        device: str = "auto",
        memory: int | str = "auto",
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cell_size = cell_size
        self.cv = cv
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_interval = base.predict_interval


class LocalClassifier(base.Classifier, _Local):
    __doc__ = f"""Exact kernel classifiers on overlapping cells, blended without jumps, in time linear in the rows.

    Parameters
    ----------
    estimator : KernelClassifier or KernelClassifierCV, optional
        Its settings fit each cell. Without it, left-out errors choose the kernel, the scales and the ridge.
    class_weight : dict or "balanced", optional
        As in `KernelClassifierCV`.
    {_SHARED_DOCS}"""

    _CELL_KINDS = (KernelClassifier, KernelClassifierCV)

    def __init__(
        self,
        estimator: KernelClassifier | KernelClassifierCV | None = None,
        cell_size: int | str = "auto",
        *,
        class_weight: dict[Any, float] | str | None = None,
        cv: Any = None,
        device: str = "auto",
        memory: int | str = "auto",
        distributed: bool = False,
        random_state: Seed = 0,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cell_size = cell_size
        self.class_weight = class_weight
        self.cv = cv
        self.device = device
        self.memory = memory
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    predict_proba = base.predict_proba
