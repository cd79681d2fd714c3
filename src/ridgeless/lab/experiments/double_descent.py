from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.kernel_approximation import RBFSampler

from ridgeless.estimators import KernelRegressor
from ridgeless.kernels import Linear
from ridgeless.lab import fits
from ridgeless.lab.claims import Claim, Finding, in_points
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

RATIOS = (0.05, 0.1, 0.25, 0.5, 0.8, 1.0, 1.25, 2.0, 4.0, 8.0)
# With fewer features than rows K is singular, and a ridge this small gives least squares.
RIDGE = 1e-7
# The features take 8n² numbers.
MAX_ROWS = 2500


def measure(task: Task, seed: int, ratios: tuple[float, ...], ridge: float) -> Iterator[Row]:
    (limit,) = fits.interpolate(task, "gaussian", [task.labels], random_state=seed)
    reference = {"kernel_error": task.error(limit.test_scores, task.test_labels), "kernel_norm": limit.norm}
    x = task.x.astype(float)
    x_test = task.x_test.astype(float)
    for ratio in ratios:
        count = max(round(ratio * len(x)), 1)
        gamma = 0.5 / task.bandwidth("gaussian") ** 2
        sampler = RBFSampler(gamma=gamma, n_components=count, random_state=seed).fit(x)
        features = sampler.transform(x)
        model = KernelRegressor(
            Linear(), bandwidth=1, ridge=ridge, fit_intercept=False, solver="direct", dtype="float64"
        )
        model.fit(features, task.encode(task.labels))
        weights = features.T @ model.dual_coef_
        test_scores = sampler.transform(x_test) @ weights
        fit = fits.ScoredFit(features @ weights, test_scores, float(np.linalg.norm(weights)), model.residual_)
        yield {"model": "gaussian", "feature_ratio": ratio} | fit.measures(task, task.labels) | reference


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks("mnist", noisy=True)
    rows = runner.sizes(min(runner.scale.rows, MAX_ROWS))
    test_rows = min(runner.scale.test_rows, MAX_ROWS)
    return runner.table(measure, tasks, rows, test_rows=test_rows, ratios=[RATIOS], ridge=[RIDGE])


def _peaks_at_n(rows: pd.DataFrame) -> Finding:
    error = mean_by(rows, "feature_ratio")
    norm = mean_by(rows, "feature_ratio", "norm")
    peak = f"error {error.max():.1%} at {error.idxmax():g}·n, norm {norm.max():.3g} at {norm.idxmax():g}·n"
    return Finding(error.idxmax() == norm.idxmax() == 1, peak, norm.max(), "as the norm")


def _falls_toward_kernel(rows: pd.DataFrame) -> Finding:
    means = mean_by(rows, "feature_ratio", ["norm", "test_error", "kernel_error"])
    falls = means["norm"].loc[1:].is_monotonic_decreasing
    _, error, kernel_error = means.iloc[-1]
    measured = f"{error:.1%} against the kernel's {kernel_error:.1%}"
    return in_points(falls and error <= kernel_error + 0.03, measured, error - kernel_error)


EXPERIMENT = Experiment(
    id="double-descent",
    question="What happens as a model grows past the size that just fits the data?",
    method="A linear model of least norm on random Fourier features, which become the Gaussian kernel as their "
    f"number grows. A ridge of {RIDGE:g} stands in for the limit of none.",
    paper="Later work (Belkin, Hsu, Ma and Mandal, arXiv:1812.11118): the test error and the norm peak where there "
    "are as many features as rows, then fall toward the kernel machine's.",
    run=run,
    ignores=("kernels", "max_epochs"),
    charts=[
        Chart("feature_ratio", "test_error", reference="kernel_error"),
        Chart("feature_ratio", "norm", log="xy", reference="kernel_norm"),
    ],
    claims=[
        Claim(
            "double-descent.peak",
            "The error and the norm peak where the features equal the rows.",
            "Both are largest at exactly n features.",
            _peaks_at_n,
            by=("dataset",),
        ),
        Claim(
            "double-descent.limit",
            "Past the peak, more features approach the kernel machine.",
            "The norm falls at every step, and with 8n features the error is within 3 points of the kernel's.",
            _falls_toward_kernel,
            by=("dataset",),
        ),
    ],
    keys=["feature_ratio"],
    values=["train_error", "test_error", "kernel_error", "norm", "kernel_norm"],
)
