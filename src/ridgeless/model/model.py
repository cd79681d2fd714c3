"""The fitted model. Every fit returns one, and saving, export, compression and inspection are functions of one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from ridgeless.engine.report import FitReport
from ridgeless.errors import InputError
from ridgeless.model.expansion import Array
from ridgeless.model.function import Function
from ridgeless.model.geometry import Geometry
from ridgeless.model.inputs import Inputs
from ridgeless.model.intervals import ErrorScale, check_coverage
from ridgeless.model.link import averaged_logits
from ridgeless.model.resources import Resources
from ridgeless.model.score import Score
from ridgeless.model.spread import Whereabouts
from ridgeless.model.target import Target
from ridgeless.model.training_rows import TrainingRows
from ridgeless.model.whereabouts import Clock, Surveyor


@dataclass(frozen=True)
class Decision:
    """How a threshold treats the rarer of two classes, on rows that were left out."""

    rarer: int  # This is its place among the classes.
    n_rows: int  # This many rows had it.
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Validation:
    """Which rows were held out, and what was predicted for them."""

    by: str  # This is "row", "group", "time", "both", "splitter" or "unknown".
    scores: Array  # There is a row for each of the caller's, with NaN where it was not held out.
    score: Score | None
    # For numbers, the intervals come from the known errors, and their weights.
    errors: Array | None = None
    weights: Array | None = None
    error_scale: ErrorScale | None = None
    noise: float = 0.0  # This is a new observation's variance, in the kernel's units.
    clock: Clock | None = None
    ahead: dict[str, float] = field(default_factory=dict)  # A forecast has this error up to each distance ahead.
    notes: list[str] = field(default_factory=list)  # They say which rows the score speaks for.
    giveaway: str | None = None  # This column alone all but gives the target.
    decision: Decision | None = None


@dataclass(frozen=True, eq=False)
class Tuning:
    """What a search chose, and what it tried."""

    ridge: Array | float
    results: dict[str, Any] = field(default_factory=dict)
    metric: Array | None = None
    importances: Array | None = None
    compared: dict[str, float] | None = None  # If centres and local fits were both tried, each had this rms error.


@dataclass(frozen=True)
class Likelihood:
    """How well a Gaussian process explains its rows, and how it was learned."""

    log_marginal: float
    is_exact: bool
    learned_by: str


@dataclass(frozen=True)
class Compression:
    """What `compress` changed.

    Attributes
    ----------
    n_before, n_centers : int
        The centres before and after.
    n_kept_rows : int
        The number of new centres that are exactly rows of the old model.
    n_lone_centers : int
        The number of new centres that are the nearest to fewer than five rows, and so may lie close to one.
    n_checked : int
        The number of points on which the changes were measured. They were left out of a trial compression, and are
        rows of the old model, and if it had few, points that were made up around them.
    rms_change, max_change : float
        How far the scores moved there, as shares of their standard deviation.
    changed_labels : float or None
        For a classifier, the share of those points whose prediction changed.
    """

    n_before: int
    n_centers: int
    n_kept_rows: int
    n_lone_centers: int
    n_checked: int
    rms_change: float
    max_change: float
    changed_labels: float | None


@dataclass(frozen=True, eq=False)
class Model:
    """Its methods take features, which `inputs.encode` makes from the user's X."""

    inputs: Inputs
    function: Function
    target: Target
    report: FitReport | None  # A `KernelRidge` makes none.
    data: TrainingRows | None = None  # A model with centres keeps none.
    centre_distances: Array | None = None  # With centres, a sample of the rows lay this far from them.
    validation: Validation | None = None
    tuning: Tuning | None = None
    likelihood: Likelihood | None = None
    compression: Compression | None = None
    resources: Resources = field(default_factory=Resources)

    @property
    def exact(self) -> bool:
        return self.report is None or self.report.exact

    @property
    def has_intervals(self) -> bool:
        return self.validation is not None and self.validation.errors is not None

    def predict(self, x: Array) -> Array:
        return self.function.scores(x, self.resources, self.target.decode)

    def scores(self, x: Array) -> Array:
        return self.function.scores(x, self.resources)

    def std(self, x: Array) -> Array:
        return self.function.std(x, self.resources)

    def decision_scores(self, x: Array) -> Array:
        """Return the scores as the target's link takes them."""
        link = self.target.link
        if link is not None and link.averaged:
            return averaged_logits(self.scores(x), self.std(x) ** 2)
        return self.scores(x)

    def outputs(self, x: Array) -> Array:
        return self.target.outputs(self.decision_scores(x))

    def intervals(self, x: Array, coverage: float) -> Array:
        """Return bounds that hold about `coverage` of new targets, of shape (n_rows, n_columns, 2)."""
        check_coverage(coverage)
        scale = None if self.validation is None else self.validation.error_scale
        if scale is None:
            raise InputError("Intervals come from left-out rows, and X had only one distinct row. Fit more.")
        if scale.is_constant:
            where = Whereabouts(x, *np.zeros((3, x.shape[0])))
        else:
            where = self.surveyor().of_new(x, scale.spread.follows_deviations)
        return self.within_bounds(scale.bounds(where, self.outputs(x), coverage))

    def within_bounds(self, intervals: Array) -> Array:
        return self.target.outputs(intervals.swapaxes(1, 2)).swapaxes(1, 2)

    def to_module(self) -> nn.Sequential:
        return self.target.bounded(self.function.to_module())

    def surveyor(self) -> Surveyor:
        validation = self.validation or Validation("row", np.empty(0), None)
        return Surveyor(self.geometry(), self.function.equations, validation.noise, validation.clock)

    def geometry(self) -> Geometry:
        function = self.function
        function.require_distances()
        # A logistic fit's own weights are those of its last Newton step, and not the rows'.
        weights = function.equations.weights if self.data is None else np.bincount(self.data.rows, self.data.weights)
        return Geometry(function.metric, function.rows, weights, function.context(self.resources))
