from collections.abc import Iterator

import pandas as pd

from ridgeless.lab import fits, published
from ridgeless.lab.claims import Claim, Finding, in_points, was_stopped
from ridgeless.lab.estimates import Estimate
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import SIX_SETS, Row, Runner
from ridgeless.lab.task import Task


def measure(task: Task, seed: int, kernel: str) -> Iterator[Row]:
    (fit,) = fits.interpolate(task, kernel, [task.labels], random_state=seed)
    yield (
        {"model": kernel, "bandwidth": task.bandwidth(kernel)}
        | fit.measures(task, task.labels)
        | {
            "paper_test_error": published.by_epoch(task, kernel, "test_ce", None),
            "paper_test_mse": published.by_epoch(task, kernel, "test_mse", None),
        }
    )


def run(runner: Runner) -> pd.DataFrame:
    return runner.table(measure, runner.tasks(*SIX_SETS, noisy=True), kernel=runner.kernels(*fits.KERNELS))


def _fits_exactly(rows: pd.DataFrame) -> Finding:
    error, mse, residual = rows[["train_error", "train_mse", "residual"]].max()
    exact = residual <= fits.TOL and not was_stopped(rows).any()
    return Finding([exact], f"error {error:.2%}, mse {mse:.0e}", residual, "residual")


def _matches_paper(rows: pd.DataFrame) -> Finding:
    ours, theirs = rows[["test_error", "paper_test_error"]].mean()
    standard_error = (theirs * (1 - theirs) / rows["n_test"].min()) ** 0.5
    measured = f"{ours:.2%} against the paper's {theirs:.2%}"
    # Both are of the same training and test rows, so no sampling error lies between them.
    return in_points([abs(ours - theirs) <= 2 * standard_error], measured, Estimate(ours - theirs))


EXPERIMENT = Experiment(
    id="interpolation",
    question="Can a model that fits every training label exactly still predict well?",
    method="Each data set is interpolated with each kernel, by default at the paper's bandwidths, and with no ridge.",
    paper="With all 60,000 MNIST digits the test error is 1.57% (Laplace) and 1.24% (Gaussian). With all 50,000 "
    "grey CIFAR-10 images it is 48.75% and 51.56%, where guessing gives 90%.",
    run=run,
    paper_setting=published.PaperSetting(SIX_SETS),
    ignores=("max_epochs",),
    charts=[
        Chart("bandwidth", "test_error", reference="paper_test_error"),
        Chart("dataset", "test_error", by=(), log=""),
        Chart("dataset", "train_mse", by=(), log="y"),
    ],
    claims=[
        Claim(
            "interpolation.training",
            "The training loss is zero to numerical accuracy.",
            "No training row is misclassified, and the relative residual is at most 0.001.",
            _fits_exactly,
        ),
        Claim(
            "interpolation.paper",
            "The test error is the paper's.",
            "Within two standard errors of it, on all of MNIST or CIFAR-10.",
            _matches_paper,
            where="paper_test_error.notna()",
        ),
    ],
    keys=["model"],
    values=["train_error", "train_mse", "test_error", "paper_test_error", "test_mse", "paper_test_mse", "norm"],
)
