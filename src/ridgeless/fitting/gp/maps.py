"""The Gaussian process that `ridgeless fit` tries on a large map."""

from dataclasses import replace

from scipy import sparse

from ridgeless.engine.report import Plan
from ridgeless.fitting.gp.common import Learning
from ridgeless.fitting.gp.conditioning import automatic_neighbours
from ridgeless.fitting.gp.regression import MAP_COLUMNS, fit_gp_regression
from ridgeless.fitting.gp.vecchia import plan_vecchia
from ridgeless.fitting.holdout import Holdout
from ridgeless.fitting.training import Training
from ridgeless.kernels import Matern52
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.model.model import Model, Tuning

_MOST_TARGETS = 8
# Learning and validating take about this much work, whatever the number of rows.
_FIXED_FLOPS = 2e12


def is_map(training: Training, holdout: Holdout) -> bool:
    """Say whether the rows are numbers at places in a few columns, to be fitted in one process, and no forecast."""
    rows = training.rows
    has_few_columns = rows.x.shape[1] <= MAP_COLUMNS and not sparse.issparse(rows.x)
    has_few_numbers = not rows.examples.target.classifies and rows.targets.shape[1] <= _MOST_TARGETS
    return has_few_columns and has_few_numbers and not holdout.timeline and training.settings.context.group.size == 1


def plan_map(training: Training) -> Plan:
    plan = plan_vecchia(training, automatic_neighbours(training))
    return replace(plan, seconds=plan.seconds + _FIXED_FLOPS / training.settings.context.hardware.flops)


def fit_map(training: Training, holdout: Holdout) -> Model:
    training = training.with_settings(kernel=Matern52()).with_kernel(ScaledKernel(Matern52()))
    learning = Learning(optimize=True, scale_each_column=True, may_add_scales=True)
    model = fit_gp_regression(training, learning, None, automatic_neighbours(training), holdout)
    return replace(model, tuning=Tuning(float(model.function.equations.ridges.mean())))
