from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from ridgeless.kernels import NTK
from ridgeless.lab import fits, relu
from ridgeless.lab.claims import Claim, Finding, alike, in_points, was_stopped
from ridgeless.lab.estimates import estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import at_largest_n

LEVELS = (0.0, 0.1)


def measure(task: Task, seed: int, kernels: tuple[str, ...], levels: tuple[float, ...], epochs: int) -> Iterator[Row]:
    labellings = [task.noisy_labels(level, seed) for level in levels]
    task = replace(task, own_kernels=task.own_kernels | {"deep ntk": NTK(relu.DEPTH)})
    for model in dict.fromkeys([*kernels, "ntk", "deep ntk"]):
        functions = fits.interpolate(task, model, labellings, random_state=seed)
        for level, labels, fit in zip(levels, labellings, functions, strict=True):
            yield {"model": model, "noise": level} | fit.measures(task, labels, level)
    for model, depth in (("ReLU network", 1), ("deep network", relu.DEPTH)):
        for level, labels in zip(levels, labellings, strict=True):
            yield {"model": model, "noise": level} | relu.overfit_network(task, labels, depth, epochs, seed, level)


def measure_export(task: Task, seed: int, kernel: str) -> Iterator[Row]:
    model = fits.kernel_machine(task, kernel, random_state=seed).fit(task.x, task.encode(task.labels))
    x = task.x_test[:500]
    difference = np.abs(model.to_module()(torch.tensor(x, device="cpu")).numpy() - model.predict(x)).max()
    yield {"model": kernel, "export_difference": float(difference)}


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks("mnist")
    sizes = runner.sizes(*runner.scale.sizes)
    kernels = runner.kernels("laplace")
    levels = runner.levels(*LEVELS)
    limit = runner.scale.network_epochs
    curves = runner.table(measure, tasks, sizes, kernels=[kernels], levels=[levels], epochs=[limit])
    if was_stopped(curves).any():
        runner.note(f"A network with a training error was stopped after {limit} epochs, and needs more.")
    return pd.concat([curves, runner.table(measure_export, tasks, sizes[-1:], kernel=kernels)], ignore_index=True)


def _exports(rows: pd.DataFrame) -> Finding:
    difference = rows["export_difference"].max()
    return Finding([difference <= 1e-3], f"within {difference:.0e}", difference)


def _behave_alike(rows: pd.DataFrame) -> Finding:
    last = at_largest_n(rows)
    errors = estimates(last, "model")
    best, *_, worst = sorted(errors, key=errors.__getitem__)
    conditions = [alike(*pair, 0.05) for pair in combinations(errors.values(), 2)]
    measured = f"from {errors[best]:.1%} ({best}) to {errors[worst]:.1%} ({worst})"
    return in_points(conditions, measured, errors[worst] - errors[best], cut_off=was_stopped(last).any())


EXPERIMENT = Experiment(
    id="network",
    question="Do kernel machines and neural networks overfit alike?",
    method="A kernel machine is a two-layer network whose first layer is fixed. Beside its interpolant are "
    "ReLU networks with one and three hidden layers, trained until they overfit, and the "
    "interpolants of their neural tangent kernels (NTK), which describe very wide networks. " + relu.RECIPE,
    paper="Generalising while overfitting is not special to depth: shallow kernel machines do it too. The NTK is later "
    "work.",
    run=run,
    axes=("n", "noise"),
    charts=[Chart("n", "test_error", ("dataset", "noise"), reference="bayes_risk")],
    claims=[
        Claim(
            "network.export",
            "The fitted machine is a two-layer network.",
            "The exported torch module's outputs are within 0.001 of the estimator's.",
            _exports,
            where="export_difference.notna()",
        ),
        Claim(
            "network.alike",
            "Shallow and deep interpolants behave alike.",
            "At the largest n all five test errors are within 5 points, with and without noise.",
            _behave_alike,
            by=("dataset", "noise"),
        ),
    ],
    keys=["model", "noise"],
    values=["train_error", "test_error"],
    where="noise.notna()",
)
