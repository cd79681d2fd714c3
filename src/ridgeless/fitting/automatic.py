"""From the options of `ridgeless fit`, which are the table estimators' parameters too, to the fit that they ask for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ridgeless.engine.context import Seed
from ridgeless.engine.report import Plan
from ridgeless.engine.sizes import format_seconds
from ridgeless.errors import InputError
from ridgeless.fitting import budget
from ridgeless.fitting.average.cost import plan_average, plan_members
from ridgeless.fitting.average.procedure import fit_average
from ridgeless.fitting.gp.conditioning import errors_on_shared_rows
from ridgeless.fitting.gp.maps import fit_map, is_map, plan_map
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.local.procedure import CellOptions, fit_local, plan_local
from ridgeless.fitting.machine import fit_machine, plan_machine
from ridgeless.fitting.rows import Examples
from ridgeless.fitting.settings import Search, Settings, check_parameters, is_auto
from ridgeless.fitting.training import Training
from ridgeless.fitting.trend import with_trend_if_better
from ridgeless.fitting.tuning import fit_tuned, plan_search, plan_tuned
from ridgeless.kernels import RadialKernel
from ridgeless.kernels.names import resolve_kernel
from ridgeless.model.loss import Loss
from ridgeless.model.model import Model

# With fewer distinct rows, too few could be held out to weigh several members.
FEWEST_ROWS_TO_AVERAGE = 150
_MACHINE_TOL = 1e-4
_AVERAGE_TOL = 1e-3
# Each of these describes one machine.
_MACHINE_SETTINGS = ("kernel", "bandwidth", "ridge", "fit_intercept", "solver", "max_iter", "dtype", "checkpoint")


@dataclass(frozen=True)
class Options:
    """None leaves a setting to the fit. `TableRegressor` describes each."""

    time_limit: float | None = None
    centers: Any = "auto"
    local: bool | str = "auto"
    kernel: Any = None
    bandwidth: float | None = None
    ridge: float | None = None
    learn_features: bool | str = True
    class_weight: Any = None
    threshold: float | str | None = None
    loss: str = "squared"
    quantile: float = 0.5
    text_model: str | Path | None = None
    fit_intercept: bool = True
    solver: Any = "auto"
    tol: float | None = None
    max_iter: int | None = None
    dtype: Any = "auto"
    device: str = "auto"
    memory: int | str = "auto"
    checkpoint: str | Path | None = None
    distributed: bool = False
    random_state: Seed = 0
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.bandwidth is not None and not (isinstance(self.bandwidth, Real) and 0 < self.bandwidth < np.inf):
            raise InputError(f"bandwidth must be a finite number above 0; got {self.bandwidth!r}.")
        check_parameters(self._given)
        loss = Loss.checked(self.loss, self.quantile)
        for name, is_set in {"time_limit": self.time_limit, "loss": not loss.is_squared}.items():
            if is_set and self.reasons_for_one_machine:
                raise InputError(
                    f"`{name}` is for the average of machines, and `{self.reasons_for_one_machine[0]}` asks for "
                    "one. Leave one out."
                )
        if self.is_local and not (self.centers is None or is_auto(self.centers)):
            raise InputError("`local` and `centers` are two ways to fit many rows. Give one of them.")
        if self.is_local and self.checkpoint is not None:
            raise InputError("A local fit has no passes to save, so it cannot have a checkpoint. Leave one out.")

    @property
    def is_local(self) -> bool:
        return not is_auto(self.local) and bool(self.local)

    @property
    def is_tuned(self) -> bool:
        return self.bandwidth is None or self.ridge is None

    @property
    def machine_settings(self) -> list[str]:
        """The names of the settings of one machine that were given."""
        return [name for name in _MACHINE_SETTINGS if getattr(self, name) != getattr(Options, name)]

    @property
    def prescribes_fit(self) -> bool:
        return bool(self.machine_settings) or self.tol is not None

    @property
    def reasons_for_one_machine(self) -> list[str]:
        flags = {"local": self.is_local, "learn_features": not self.learn_features, "distributed": self.distributed}
        return self.machine_settings + [name for name, is_set in flags.items() if is_set]

    def parameters(self) -> dict[str, Any]:
        """Return the same as the parameters of one machine, tuned or not."""
        formula = resolve_kernel(self.kernel or "laplace")
        can_learn = self.is_tuned and isinstance(formula, RadialKernel) and bool(formula.common_scale())
        parameters = {"kernel": "laplace", "tol": _MACHINE_TOL, "centers": None} | self._given
        return parameters | {
            "bandwidths": self.bandwidth or "auto",
            "ridges": "auto" if self.ridge is None else self.ridge,
            "learn_features": can_learn and not self.is_local and self.learn_features,
        }

    @property
    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Method:
    plan: Callable[[], Plan]
    fit: Callable[[], Model]


@dataclass(frozen=True)
class Job:
    """A fit that is ready to run. Of several methods, the one whose left-out error is least gives the model."""

    examples: Examples  # They are kept without their x.
    n_features: int
    methods: dict[str, Method]
    notes: list[str] = field(default_factory=list)
    giveaway: str | None = None

    def plan(self) -> Plan:
        first, *others = (method.plan() for method in self.methods.values())
        return replace(first, seconds=first.seconds + sum(other.seconds for other in others))

    def fit(self) -> Model:
        models = [self._finished(method.fit()) for method in self.methods.values()]
        if len(models) == 1:
            return models[0]
        errors = errors_on_shared_rows(models, self.examples)
        best = models[errors.argmin()]
        assert best.tuning is not None
        compared = dict(zip(self.methods, errors.tolist(), strict=True))
        return replace(best, tuning=replace(best.tuning, compared=compared))

    def _finished(self, model: Model) -> Model:
        validation = model.validation and replace(model.validation, giveaway=self.giveaway)
        return replace(model, inputs=self.examples.inputs, validation=validation)


def job_for(
    examples: Examples, holdout: Holdout | None, options: Options, blocks: list[list[int]] | None = None
) -> Job:
    """Choose how to fit. A table's features, which come with their `blocks`, may get an average of machines."""
    parameters = options.parameters()
    search: Search | None = Search.of(parameters)
    # Only a tuned fit has a score and probabilities, and with one candidate it chooses nothing.
    if not (options.is_tuned or (holdout and holdout.by != "row") or options.class_weight or options.threshold):
        search = None
    if search is not None:
        parameters |= {"bandwidth": "auto", "ridge": 0.0}
    training = Training.of(examples, Settings.of(parameters))
    job = partial(Job, training.rows.examples, examples.x.shape[1])
    if search is None and not options.is_local:
        return job({"centers": Method(partial(plan_machine, training), partial(fit_machine, training))})
    holdout = holdout or Holdout.found(training)
    holdout.warn_of_relatives()

    if options.is_local:
        cells = CellOptions()
        if options.prescribes_fit:
            cells = CellOptions(prescribed=True, search=search)
        return job({"cells": _local(training, cells, holdout)})
    assert search is not None
    level = training
    if options.is_tuned:
        training = with_trend_if_better(training, holdout)

    needs_average = not examples.target.loss.is_squared
    suits_average = needs_average or len(training.rows.weights) >= FEWEST_ROWS_TO_AVERAGE
    plan_of: budget.Planner
    if blocks is not None and suits_average and not options.reasons_for_one_machine:
        tol = options.tol or _AVERAGE_TOL
        loose = replace(training.with_settings(tol=tol), problem=replace(training.problem, tol=tol))
        limit = options.time_limit
        method = Method(partial(plan_average, loose, limit), partial(fit_average, loose, holdout, blocks, limit))
        exact = loose
        plan_of = plan_members
    else:
        method = Method(partial(plan_tuned, training, search, holdout), partial(fit_tuned, training, search, holdout))
        exact = training
        plan_of = partial(plan_search, search=search, holdout=holdout)
    methods = {"centers": method}

    # Only the average can keep to a time limit or take another loss, and local fits choose their own settings.
    is_free = is_auto(options.centers) and is_auto(options.local)
    if not is_free or options.time_limit or needs_average or options.prescribes_fit:
        return job(methods)
    seconds = budget.planned_seconds(exact, plan_of)
    if budget.affords(seconds, exact=True):
        return job(methods)
    # Neighbours come on top of some centres, and on a map they do better than any number of centres alone.
    if is_map(level, holdout) and budget.affords(budget.planned_seconds(level, plan_map), exact=False):
        methods = {"neighbors": Method(partial(plan_map, level), partial(fit_map, level, holdout))}
    local_seconds = np.inf
    if not sparse.issparse(examples.x):
        local_seconds = budget.planned_seconds(level, lambda own: plan_local(own, CellOptions(), holdout))
    if budget.affords(local_seconds, exact=False):
        methods["cells"] = _local(level, CellOptions(), holdout)
    cost = f"take roughly {format_seconds(seconds)}" if np.isfinite(seconds) else "not fit in memory"
    first = "centres" if "centers" in methods else "neighbours"
    remedy = f"{first} and local fits are both tried" if len(methods) > 1 else f"{first} are used"
    return job(methods, [f"An exact fit would {cost}, so {remedy} (--centers all overrules)."])


def _local(training: Training, cells: CellOptions, holdout: Holdout) -> Method:
    return Method(partial(plan_local, training, cells, holdout), partial(fit_local, training, cells, holdout))
