import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.kernel_approximation import RBFSampler

from ridgeless.fitting.rows import Array
from ridgeless.lab import fits
from ridgeless.lab.claims import Claim, Finding, at_least, in_points, no_worse
from ridgeless.lab.estimates import estimate, estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

# Features for each row: first with all the rows, and then with a fixed number of features, half as many as the rows.
RATIOS = (0.05, 0.1, 0.25, 0.5, 0.8, 1.0, 1.25, 2.0, 4.0, 8.0)
RATIOS_BY_ROWS = (8.0, 4.0, 2.0, 1.25, 1.0, 0.8, 0.625, 0.5)
# The features take 8n² numbers.
MAX_ROWS = 2500
_FEWEST_ROWS = 10
_BY_FEATURES = "sweep == 'features'"
_BY_ROWS = "sweep == 'rows'"


def measure(task: Task, seed: int) -> Iterator[Row]:
    (limit,) = fits.interpolate(task, "gaussian", [task.labels], random_state=seed)
    of_kernel = limit.measures(task, task.labels)
    reference = {
        "kernel_error": of_kernel["test_error"],
        "kernel_error_folds": of_kernel["test_error_folds"],
        "kernel_mse": of_kernel["test_mse"],
        "kernel_norm": limit.norm,
    }
    n = len(task.x)
    # Each smaller model takes the first of the largest one's features.
    gamma = 0.5 / task.bandwidth("gaussian") ** 2
    sampler = RBFSampler(gamma=gamma, n_components=round(max(RATIOS) * n), random_state=seed).fit(task.x.astype(float))
    features = sampler.transform(task.x.astype(float))
    test_features = sampler.transform(task.x_test.astype(float))

    def row(sweep: str, ratio: float, rows: int, count: int) -> Row:
        part = task.subset(slice(rows))
        scale = (features.shape[1] / count) ** 0.5  # Fewer features must be larger to give the same kernel.
        fit = _least_norm(scale * features[:rows, :count], scale * test_features[:, :count], part.encode(part.labels))
        if ratio == 1 and fit.residual > fits.TOL:
            warnings.warn(
                "The features are dependent to within round-off, so they cannot interpolate and the peak cannot "
                "form. A smaller bandwidth or fewer rows would show it.",
                stacklevel=2,
            )
        shape = {"model": "gaussian", "sweep": sweep, "feature_ratio": ratio, "features": count}
        return shape | fit.measures(part, part.labels)

    for ratio in RATIOS:
        yield row("features", ratio, n, max(round(ratio * n), 1)) | reference
    count = n // 2
    for ratio in RATIOS_BY_ROWS:
        rows = round(count / ratio)
        if rows >= _FEWEST_ROWS:
            yield row("rows", ratio, rows, count) | {"n": rows}


def _least_norm(features: Array, test_features: Array, targets: Array) -> fits.ScoredFit:
    """Solve by the SVD. Any ridge, or a product of the features with themselves, would flatten the peak."""
    weights = linalg.lstsq(features, targets, check_finite=False)[0]
    scores = features @ weights
    residual = np.linalg.norm(scores - targets) / np.linalg.norm(targets)
    return fits.ScoredFit(scores, test_features @ weights, float(np.linalg.norm(weights)), float(residual))


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks("mnist", noisy=True)
    rows = runner.sizes(min(runner.scale.rows, MAX_ROWS))
    return runner.table(measure, tasks, rows, test_rows=min(runner.scale.test_rows, MAX_ROWS))


def _peaks_where_equal(rows: pd.DataFrame) -> Finding:
    others = estimates(rows, "feature_ratio", "test_mse")
    highest = max(others, key=others.__getitem__)
    norm = mean_by(rows, "feature_ratio", "norm")
    measured = f"mse {others[highest]:.3g} at {highest:g}·n features, norm {norm.max():.3g} at {norm.idxmax():g}·n"
    peak = others.pop(1)
    conditions = [at_least(peak.log(), other.log()) for other in others.values()]
    singular = rows.loc[rows["feature_ratio"] == 1, "residual"].max() > fits.TOL
    return Finding([*conditions, norm.idxmax() == 1], measured, norm.max(), "as the norm", cut_off=singular)


def _falls_toward_kernel(rows: pd.DataFrame) -> Finding:
    falls = mean_by(rows, "feature_ratio", "norm").loc[1:].is_monotonic_decreasing
    widest = rows[rows["feature_ratio"] == rows["feature_ratio"].max()]
    error = estimate(widest)
    kernel_error = estimate(widest, "kernel_error")
    measured = f"{error:.1%} against the kernel's {kernel_error:.1%}"
    near = no_worse(error, kernel_error, 0.03)
    if rows["target"].iloc[0] == "numbers":  # An mse has no ceiling, so no fixed number of points suits it.
        near = no_worse(error, (estimate(rows[rows["feature_ratio"] == 2]) + kernel_error) / 2)
    singular = rows.loc[rows["feature_ratio"] >= 1, "residual"].max() > fits.TOL
    return in_points([falls, near], measured, error - kernel_error, cut_off=singular)


EXPERIMENT = Experiment(
    id="double-descent",
    question="What happens as a model grows past the size that just fits the data?",
    method="A linear model of least norm on random Fourier features, which become the Gaussian kernel as their "
    "number grows. It is solved by the SVD, with no ridge. The last panel keeps the features and adds rows, which "
    "makes the model worse until it has as many rows as features.",
    paper="Later work (Belkin, Hsu, Ma and Mandal, arXiv:1812.11118): the test error and the norm peak where there "
    "are as many features as rows, then fall toward the kernel machine's.",
    run=run,
    axes=("n",),
    ignores=("kernels", "max_epochs"),
    later_columns={"sweep": "features", "features": 0, "kernel_mse": np.nan},
    charts=[
        Chart("feature_ratio", "test_error", ("dataset", "n"), where=_BY_FEATURES, reference="kernel_error"),
        Chart("feature_ratio", "test_mse", ("dataset", "n"), log="xy", where=_BY_FEATURES, reference="kernel_mse"),
        Chart("feature_ratio", "norm", ("dataset", "n"), log="xy", where=_BY_FEATURES, reference="kernel_norm"),
        Chart("n", "test_mse", ("dataset", "features"), log="xy", where=_BY_ROWS),
    ],
    claims=[
        Claim(
            "double-descent.peak",
            "The test mse and the norm peak where the features equal the rows.",
            "Both are largest at exactly n features.",
            _peaks_where_equal,
            by=("dataset", "n"),
            where=_BY_FEATURES,
            needs={"feature_ratio": [1]},
        ),
        Claim(
            "double-descent.limit",
            "Past the peak, more features approach the kernel machine.",
            "The norm falls at every step, and with 8n features the error is within 3 points of the kernel's. For "
            "a numeric target, it is at most half as far above it as with 2n.",
            _falls_toward_kernel,
            by=("dataset", "n"),
            where=_BY_FEATURES,
        ),
        Claim(
            "double-descent.rows",
            "More rows can hurt: the same peak appears as they grow.",
            "With the features fixed, the test mse and the norm are largest at exactly as many rows.",
            _peaks_where_equal,
            by=("dataset", "features"),
            where=_BY_ROWS,
            needs={"feature_ratio": [1]},
        ),
    ],
    keys=["feature_ratio"],
    values=["train_error", "test_error", "kernel_error", "test_mse", "norm", "kernel_norm"],
    where=_BY_FEATURES,
)
