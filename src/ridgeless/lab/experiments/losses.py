import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ridgeless.fitting.rows import Array
from ridgeless.kernels.matmul import matmul
from ridgeless.lab import fits
from ridgeless.lab.claims import POINT, Claim, Finding, at_least, in_points, was_stopped
from ridgeless.lab.coding import ClassCoding
from ridgeless.lab.estimates import estimate
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

# The derivative of each loss in the score f, for a target y. None has a slope above 1.
SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared": lambda f, y: f - y,
    "log-cosh": lambda f, y: torch.tanh(f - y),
    "pseudo-Huber": lambda f, y: (f - y) / torch.sqrt(1 + (f - y) ** 2),
    "logistic": lambda f, y: -y * torch.sigmoid(-y * f),
}
# The momentum is tuned for a least eigenvalue of K of this size. A smaller one only converges more slowly.
_LEAST_EIGENVALUE = 0.05
# Gradient descent keeps K in memory, and needs a few √n passes over it.
MAX_ROWS = 10_000


def _with_one_output(task: Task) -> Task:
    """Keep the first of several targets, or set the lower half of the classes against the rest."""
    task = task.with_first_label()
    if not isinstance(task.coding, ClassCoding):
        return task
    train = (task.labels >= task.coding.classes // 2).astype(int)
    test = (task.test_labels >= task.coding.classes // 2).astype(int)
    return replace(task, labels=train, test_labels=test, coding=ClassCoding(2))


def measure(task: Task, seed: int, kernel: str) -> Iterator[Row]:
    task = _with_one_output(task)
    y = task.encode(task.labels)
    least = fits.kernel_machine(task, kernel, tol=1e-4, random_state=seed).fit(task.x, y)

    def row(loss: str, step: int | None, coef: Array, scores: Array, test_scores: Array) -> Row:
        # ‖f − g‖² = (α − β)ᵀK(α − β), and the interpolant's Kβ is y.
        distance = abs(np.vdot(coef - least.dual_coef_, scores - y)) ** 0.5 / least.rkhs_norm_
        residual = float(np.linalg.norm(scores - y) / np.linalg.norm(y))
        fit = fits.ScoredFit(scores, test_scores, float(abs(np.vdot(coef, scores)) ** 0.5), residual)
        return {"model": kernel, "loss": loss, "step": step, "distance": float(distance)} | fit.measures(
            task, task.labels
        )

    path = list(_gradient_descent(task, kernel, torch.from_numpy(y).float()))
    tests = fits.scores_with(least, [coef for _, _, coef, _ in path], task.x_test)
    for snapshot, test_scores in zip(path, tests, strict=True):
        yield row(*snapshot, test_scores)

    # Another interpolant of the same labels: it also passes through random values between the rows.
    rng = np.random.default_rng(seed)
    midpoints = (task.x + task.x[rng.permutation(len(y))]) / 2
    jitter = 0.01 * task.x.std() * rng.standard_normal(task.x.shape)
    extra = (midpoints + jitter)[: len(y) // 4]
    other = fits.kernel_machine(task, kernel, random_state=seed)
    other.fit(np.r_[task.x, extra], np.r_[y, rng.choice([-10.0, 10.0], (len(extra), 1))])
    wide = fits.ScoredFit(other.predict(task.x), other.predict(task.x_test), other.rkhs_norm_, other.residual_)
    yield {"model": kernel, "loss": "larger norm"} | wide.measures(task, task.labels)


def _gradient_descent(task: Task, kernel: str, y: Tensor) -> Iterator[tuple[str, int, Array, Array]]:
    """Run Nesterov's descent in the RKHS from 0 for all losses at once, and yield (loss, step, α, Kα) at times."""
    matrix = fits.kernel_matrix(task, kernel, y.dtype)
    top = float(matrix.abs().sum(1).max())  # no eigenvalue is above the largest row sum
    rate = math.sqrt(_LEAST_EIGENVALUE / top)
    shown = set(np.geomspace(1, 10 / rate, 16).astype(int).tolist())

    slopes = {loss: slope for loss, slope in SLOPES.items() if task.has_classes or loss != "logistic"}
    coef = ahead = y.new_zeros(len(y), len(slopes))
    for step in range(1, max(shown) + 1):
        scores = matmul(matrix, ahead)
        gradient = torch.stack([slope(f, y[:, 0]) for slope, f in zip(slopes.values(), scores.T, strict=True)], 1)
        previous = coef
        coef = ahead - gradient / top
        ahead = coef + (1 - rate) / (1 + rate) * (coef - previous)
        if step in shown:
            for loss, alpha, f in zip(slopes, coef.split(1, 1), matmul(matrix, coef).split(1, 1), strict=True):
                yield loss, step, alpha.double().numpy(), f.double().numpy()


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks("synthetic2", noisy=True)
    rows = runner.sizes(min(runner.scale.rows, MAX_ROWS))
    table = runner.table(measure, tasks, rows, kernel=runner.kernels("laplace"))
    path = table.filter(["n", "seed", "model", "bandwidth", "noise", "loss"])
    return table.assign(last=~path.duplicated(keep="last"))


def _path(rows: pd.DataFrame) -> pd.DataFrame:
    """Average one loss's snapshots over the seeds. Each seed has its own steps, so they are matched from the end."""
    place = -rows.groupby("seed").cumcount(ascending=False)
    columns = ["step", "distance", "norm", "train_error", "train_mse", "test_error"]
    return mean_by(rows.assign(place=place), "place", columns)


def _reaches_interpolant(rows: pd.DataFrame) -> Finding:
    distance = _path(rows)["distance"].iloc[-1]
    return Finding([distance <= 0.01], f"distance {distance:.0e}", distance)


def _diverges(rows: pd.DataFrame) -> Finding:
    path = _path(rows)
    before, norm = path["norm"].iloc[-2:]
    distance = path["distance"].iloc[-1]
    measured = f"distance {distance:.2f}, norm {before:.3g} then {norm:.3g}"
    return Finding([distance > 0.5, norm > 1.01 * before], measured, distance)


def _bias_is_not_regularisation(rows: pd.DataFrame) -> Finding:
    squared = _path(rows[rows["loss"] == "squared"])
    least = squared.iloc[-1]
    early = squared.iloc[len(squared) // 2]
    larger = rows[rows["loss"] == "larger norm"]
    other = _path(larger).iloc[-1]
    cost = estimate(larger) - estimate(rows[(rows["loss"] == "squared") & rows["last"]])
    regularised = early.norm < least.norm and early.train_mse > 10 * least.train_mse
    measured = (
        f"least norm {least.norm:.3g}: {least.test_error:.1%}; norm {other.norm:.3g}: {other.test_error:.1%}; "
        f"stopped at step {early.step:.0f}: {early.test_error:.1%}, with training mse {early.train_mse:.2g}"
    )
    return in_points([not was_stopped(larger).any(), at_least(cost, POINT), regularised], measured, cost)


EXPERIMENT = Experiment(
    id="losses",
    question="Does the loss function decide which exact fit is found?",
    method="Gradient descent with momentum starts from zero, on two classes or one numeric target. Three losses are "
    "least at f = y; the logistic loss, which is for classes, has no minimum. The distance is in the RKHS norm, as a "
    "share of the interpolant's. Beside them is an interpolant of larger norm, forced through random values between "
    "the rows.",
    paper="Gradient descent from zero reaches the interpolant of least norm under any strictly convex loss that is "
    "least at f = y. That is an inductive bias, a choice among exact fits, and not regularisation, which gives up "
    "training fit.",
    run=run,
    ignores=("max_epochs",),
    charts=[
        Chart("step", y, style="loss", log=log, where="step.notna()")
        for y, log in (("distance", "xy"), ("norm", "xy"), ("test_error", "x"))
    ],
    claims=[
        Claim(
            "losses.same",
            "Each loss that is least at f = y reaches the same interpolant.",
            "It ends within 1% of the interpolant of least norm.",
            _reaches_interpolant,
            by=("dataset", "model", "loss"),
            where="loss in ('squared', 'log-cosh', 'pseudo-Huber')",
        ),
        Claim(
            "losses.logistic",
            "The logistic loss does not.",
            "It ends over 50% away, with its norm still growing.",
            _diverges,
            where="loss == 'logistic'",
        ),
        Claim(
            "losses.bias",
            "Inductive bias is not regularisation.",
            "The interpolant of larger norm has no training error, yet tests worse by more than 1 point; an early "
            "stop has a smaller norm, and over ten times the training mse.",
            _bias_is_not_regularisation,
        ),
    ],
    keys=["model", "loss"],
    values=["distance", "norm", "train_error", "train_mse", "test_error"],
    where="last",
)
