"""One machine with given settings, and what every fit keeps beside its function."""

from dataclasses import replace

import numpy as np

from ridgeless.engine.report import FitReport, Plan
from ridgeless.fitting.budget import affordable, warn_if_long
from ridgeless.fitting.training import Training
from ridgeless.model.expansion import Expansion
from ridgeless.model.function import Function
from ridgeless.model.model import Model
from ridgeless.model.training_rows import TrainingRows, at_most

_MEASURED_ROWS = 2000


def plan_machine(training: Training) -> Plan:
    training.require_determined_trend()
    return affordable(training, Training.plan).plan()


def fit_machine(training: Training, start: Expansion | None = None) -> Model:
    """Fit all rows, going on from the function `start` if there is one."""
    settings = training.settings
    training.require_determined_trend()
    training = affordable(training, Training.plan).joined()
    warn_if_long(training, Training.plan)
    has_given_scale = settings.bandwidth is not None or settings.kernel.has_own_scale()
    training.warn_of_settings(interpolates=settings.ridge == 0, has_given_scale=has_given_scale)
    return solved_model(training, start)


def solved_model(training: Training, start: Expansion | None = None) -> Model:
    """Solve a training whose kernel, ridges and number of centres are settled."""
    machine, report = training.solve(start)
    if not training.settings.max_iter:
        report.require_usable()
    report.warn_of_shortfalls(training.settings.tol)
    return model_of(training, machine, report)


def model_of(training: Training, function: Function, report: FitReport) -> Model:
    """Put a function together with what `novelty`, `explain` and `suspects` need of its training rows."""
    rows = training.rows
    examples = rows.examples
    model = Model(examples.inputs, function, examples.target, report, resources=training.settings.resources)
    if training.count:
        geometry = model.geometry()
        sample = at_most(np.arange(len(rows.weights)), _MEASURED_ROWS)
        distances = geometry.distances_to_others(rows.x[sample], geometry.places())
        return replace(model, centre_distances=np.sort(distances))
    data = TrainingRows(
        targets=examples.targets,
        weights=np.array(examples.weights),
        rows=rows.group,
        positions=np.flatnonzero(examples.kept),
        tested=np.ones(len(rows.group), dtype=bool),
    )
    return replace(model, data=data)
