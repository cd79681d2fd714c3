from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ridgeless.lab import fits, published, theory
from ridgeless.lab.claims import Claim, Finding, at_most, in_points, no_worse
from ridgeless.lab.coding import ClassCoding
from ridgeless.lab.estimates import estimate, estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import ALL_ROWS, Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import at_largest_n

LEVELS = (0.0, 0.1)
VOTERS = {"1-NN": 1, "3-NN": 3, "5-NN": 5}
PAPER_SIZES = (500, 1500, 3000, 7500, 15_000)


def measure(task: Task, seed: int, kernels: tuple[str, ...], levels: tuple[float, ...]) -> Iterator[Row]:
    labellings = [task.noisy_labels(level, seed) for level in levels]
    scores = {}
    for kernel in kernels:
        scores[kernel] = [fit.test_scores for fit in fits.interpolate(task, kernel, labellings, random_state=seed)]
    search = NearestNeighbors(n_neighbors=min(max(VOTERS.values()), len(task.x))).fit(task.x)
    nearest = search.kneighbors(task.x_test, return_distance=False)
    for model, k in VOTERS.items():
        scores[model] = [task.encode(labels)[nearest[:, :k]].mean(axis=1) for labels in labellings]

    for model, by_level in scores.items():
        for level, test_scores in zip(levels, by_level, strict=True):
            row: Row = {"model": model, "noise": level} | task.test_measures(test_scores, level)
            row["cover_hart"] = _limit_of_one_neighbour(task, row["bayes_risk"])
            row["paper_test_error"] = published.neighbours(task, model, level)
            yield row


def _limit_of_one_neighbour(task: Task, bayes_risk: float) -> float:
    if isinstance(task.coding, ClassCoding):
        return float(theory.cover_hart_bound(bayes_risk, task.coding.classes))
    return 2 * bayes_risk  # The neighbour's noise adds to the row's own.


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks("mnist", "synthetic2")
    quick = runner.scale.name == "quick"
    sizes = runner.scale.sizes if quick else PAPER_SIZES
    test_rows = None if quick else ALL_ROWS
    kernels = runner.kernels(*fits.KERNELS)
    levels = runner.levels(*LEVELS)
    table = runner.table(measure, tasks, runner.sizes(*sizes), test_rows=test_rows, kernels=[kernels], levels=[levels])
    # With no noise and no known Bayes risk there is no bound to show.
    return table.replace({"cover_hart": {0.0: np.nan}})


def _one_neighbour_is_worse(rows: pd.DataFrame) -> Finding:
    errors = estimates(at_largest_n(rows), "model")
    nearest = errors["1-NN"]
    kernels = [error for model, error in errors.items() if model not in VOTERS]
    measured = f"{nearest:.1%} against at most {max(kernels):.1%}"
    return in_points([no_worse(error, nearest) for error in kernels], measured, nearest - max(kernels))


def _matches_paper(rows: pd.DataFrame) -> Finding:
    ours = estimate(rows)
    theirs, noise = rows[["paper_test_error", "noise"]].mean()
    measured = f"{ours:.2%} against the paper's {theirs:.2%}"
    return in_points([at_most(abs(ours - theirs), 0.01 if noise else 0.004)], measured, ours - theirs)


EXPERIMENT = Experiment(
    id="neighbours",
    question="How does the one interpolator with a classical guarantee compare?",
    method="The nearest-neighbour rule (1-NN) also fits every training label. Cover and Hart showed that, as n "
    "grows, its error is at most about twice the least possible. For real data the grey line counts the added noise "
    "alone. 3-NN and 5-NN take a vote, and do not interpolate.",
    paper="With 15,000 MNIST digits the test error is 2.07% (Gaussian), 2.39% (Laplace) and 4.60% (1-NN). With 10% "
    "noise it is 12.16%, 11.41% and 21.21%.",
    run=run,
    paper_setting=published.PaperSetting(("mnist",), PAPER_SIZES[-1], LEVELS),
    axes=("n", "noise"),
    ignores=("max_epochs",),
    charts=[Chart("n", "test_error", ("dataset", "noise"), reference="cover_hart")],
    claims=[
        Claim(
            "neighbours.worse",
            "1-NN does worse than the kernel interpolants.",
            "At the largest n its test error is above both kernels', with and without noise.",
            _one_neighbour_is_worse,
            by=("dataset", "noise"),
        ),
        Claim(
            "neighbours.paper",
            "The kernels' errors are those of the paper's Tables 6 and 7.",
            "With 15,000 MNIST digits: within 0.4 points without noise, and 1 point with it.",
            _matches_paper,
            by=("model", "noise"),
            where="paper_test_error.notna() and n == 15000 and model in ('laplace', 'gaussian')",
        ),
    ],
    keys=["noise", "model"],
    values=["test_error", "paper_test_error", "bayes_risk"],
)
