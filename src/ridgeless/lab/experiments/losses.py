import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ridgeless.estimators.geometry import to_points
from ridgeless.estimators.rows import Array
from ridgeless.kernels import Laplace
from ridgeless.lab import fits
from ridgeless.lab.bench import Bench, Row
from ridgeless.lab.experiment import (
    NEAR,
    Chart,
    Claim,
    Experiment,
    near,
)
from ridgeless.lab.task import Task
from ridgeless.operators.matrix import KernelMatrix

# The derivative of each loss in the score f, for a label y = ±1. None has a slope above 1.
SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared": lambda f, y: f - y,
    "log-cosh": lambda f, y: torch.tanh(f - y),
    "pseudo-Huber": lambda f, y: (f - y) / torch.sqrt(1 + (f - y) ** 2),
    "logistic": lambda f, y: -y * torch.sigmoid(-y * f),
}
# The momentum is tuned for a least eigenvalue of K of this size. A smaller one only converges more slowly.
_LEAST_EIGENVALUE = 0.05
# Gradient descent keeps K in memory, and needs a few √n passes over it.
MOST_ROWS = 10_000


def measure(task: Task, seed: int) -> Iterator[Row]:
    # Two classes: the lower half of the labels against the rest, or the first of several labels.
    first = [labels.reshape(len(labels), -1)[:, 0] for labels in (task.labels, task.test_labels)]
    train, test = ((labels >= task.classes // 2).astype(int) for labels in first)
    task = replace(task, labels=train, test_labels=test, classes=2)
    y = task.encode(task.labels)
    least = fits.machine(task, "laplace", tol=1e-4, random_state=seed).fit(task.x, y)

    def row(loss: str, step: int | None, coef: Array, scores: Array, test_scores: Array) -> Row:
        # ‖f − g‖² = (α − β)ᵀK(α − β), and the interpolant's Kβ is y.
        distance = abs(np.vdot(coef - least.dual_coef_, scores - y)) ** 0.5 / least.rkhs_norm_
        fit = fits.Function(scores, test_scores, float(abs(np.vdot(coef, scores)) ** 0.5), math.nan)
        measures = {key: value for key, value in fit.measures(task, train).items() if key != "residual"}
        return {"model": "laplace", "loss": loss, "step": step, "distance": float(distance)} | measures

    path = list(_descend(task, torch.from_numpy(y)))
    tests = fits.scores_with(least, [coef for _, _, coef, _ in path], task.x_test)
    for snapshot, test_scores in zip(path, tests, strict=True):
        yield row(*snapshot, test_scores)

    # Another interpolant of the same labels: it also passes through random values between the rows.
    rng = np.random.default_rng(seed)
    between = (task.x + task.x[rng.permutation(len(y))]) / 2 + 0.01 * task.x.std() * rng.standard_normal(task.x.shape)
    extra = between[: len(y) // 4]
    other = fits.machine(task, "laplace", random_state=seed)
    other.fit(np.r_[task.x, extra], np.r_[y, rng.choice([-10.0, 10.0], (len(extra), 1))])
    wide = fits.Function(other.predict(task.x), other.predict(task.x_test), other.rkhs_norm_, other.residual_)
    yield {"model": "laplace", "loss": "larger norm"} | wide.measures(task, train)


def _descend(task: Task, y: Tensor) -> Iterator[tuple[str, int, Array, Array]]:
    """Nesterov's gradient descent in the RKHS from 0, all losses at once: (loss, step, α, Kα) now and then."""
    n, tile = len(y), 1024
    rows = to_points(task.x, Laplace(), task.bandwidth("laplace"), torch.device("cpu"))
    matrix = KernelMatrix(Laplace(), replace(rows, dtype=torch.float32), y.new_zeros(n), tile, stored=n, hold=True)
    top = float(matrix.product(torch.ones_like(y)).max())  # no eigenvalue is above the largest row sum
    rate = math.sqrt(_LEAST_EIGENVALUE / top)
    shown = set(np.geomspace(1, 10 / rate, 16).astype(int).tolist())

    coef = ahead = y.new_zeros(n, len(SLOPES))
    for step in range(1, max(shown) + 1):
        scores = matrix.product(ahead)
        gradient = torch.stack([slope(f, y[:, 0]) for slope, f in zip(SLOPES.values(), scores.T, strict=True)], 1)
        previous, coef = coef, ahead - gradient / top
        ahead = coef + (1 - rate) / (1 + rate) * (coef - previous)
        if step in shown:
            for loss, alpha, f in zip(SLOPES, coef.split(1, 1), matrix.product(coef).split(1, 1), strict=True):
                yield loss, step, alpha.numpy(), f.numpy()


def run(bench: Bench) -> pd.DataFrame:
    table = bench.table(measure, bench.tasks("synthetic2"), [min(bench.scale.rows, MOST_ROWS)])
    return table.assign(last=~table.duplicated("loss", keep="last"))


def _diverges(rows: pd.DataFrame) -> tuple[bool, str]:
    (before, norm), distance = rows["norm"].iloc[-2:], rows["distance"].iloc[-1]
    return (
        distance > 0.5 and norm > 1.01 * before,
        f"distance {distance:.2f}, norm {before:.3g} then {norm:.3g}",
    )


def _bias_is_not_regularisation(rows: pd.DataFrame) -> tuple[bool, str]:
    squared, other = rows[rows["loss"] == "squared"], rows.iloc[-1]
    least, early = squared.iloc[-1], squared.iloc[len(squared) // 2]
    biased = other.train_error == 0 and other.test_error > least.test_error + near(least.test_error, rows)
    regularised = early.norm < least.norm and early.train_mse > 10 * least.train_mse
    return biased and regularised, (
        f"least norm {least.norm:.3g}: {least.test_error:.1%}; norm {other.norm:.3g}: {other.test_error:.1%}; "
        f"stopped at step {early.step:.0f}: {early.test_error:.1%}, with training mse {early.train_mse:.2g}"
    )


EXPERIMENT = Experiment(
    id="losses",
    question="Does the loss function decide which exact fit is found?",
    method="Gradient descent with momentum starts from zero, with the Laplace kernel and two classes. Three losses "
    "are least at f = y; the logistic loss has no minimum. The distance is in the RKHS norm, as a share of the "
    "interpolant's. Beside them is an interpolant of larger norm, forced through random values between the rows.",
    paper="Gradient descent from zero reaches the interpolant of least norm under any strictly convex loss that is "
    "least at f = y. That is an inductive bias, a choice among exact fits, and not regularisation, which gives up "
    "training fit.",
    run=run,
    charts=[
        Chart("step", y, style="loss", log=log, where="step.notna()")
        for y, log in (("distance", "xy"), ("norm", "xy"), ("test_error", "x"))
    ],
    claims=[
        Claim(
            "losses.same",
            "Each loss that is least at f = y reaches the same interpolant.",
            "It ends within 1% of the interpolant of least norm.",
            lambda rows: (rows["distance"].iloc[-1] <= 0.01, f"distance {rows['distance'].iloc[-1]:.0e}"),
            by=("dataset", "loss"),
            where="loss in ('squared', 'log-cosh', 'pseudo-Huber')",
        ),
        Claim(
            "losses.logistic",
            "The logistic loss does not.",
            "It ends over 50% away, with its norm still growing.",
            _diverges,
            by=("dataset",),
            where="loss == 'logistic'",
        ),
        Claim(
            "losses.bias",
            "Inductive bias is not regularisation.",
            f"The interpolant of larger norm has no training error, yet tests worse by more than {NEAR}; an early "
            "stop has a smaller norm, and over ten times the training mse.",
            _bias_is_not_regularisation,
            by=("dataset",),
        ),
    ],
    keys=["loss"],
    values=["distance", "norm", "train_error", "train_mse", "test_error"],
    where="last",
)
