from collections.abc import Iterator

import pandas as pd

from ridgeless.lab import fits, published
from ridgeless.lab.claims import Claim, Finding, at_most, near_best
from ridgeless.lab.estimates import estimate, estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments import interpolation
from ridgeless.lab.runner import SIX_SETS, Row, Runner
from ridgeless.lab.task import Task

EPOCHS = 20


def measure(task: Task, seed: int, kernel: str, epochs: int) -> Iterator[Row]:
    for fit in fits.train_by_epoch(task, kernel, epochs, seed):
        yield (
            {"model": kernel, "epoch": fit.epoch}
            | fit.measures(task, task.labels)
            | {
                "paper_test_error": published.by_epoch(task, kernel, "test_ce", fit.epoch),
                "paper_train_error": published.by_epoch(task, kernel, "train_ce", fit.epoch),
                "paper_train_mse": published.by_epoch(task, kernel, "train_mse", fit.epoch),
            }
        )


def run(runner: Runner) -> pd.DataFrame:
    names = {
        "test_error": "interpolant_error",
        "test_error_folds": "interpolant_error_folds",
        "test_mse": "interpolant_mse",
    }
    limits = interpolation.run(runner).rename(columns=names)
    tasks = runner.tasks(*SIX_SETS, noisy=True)
    epochs = runner.options.max_epochs or EPOCHS
    table = runner.table(measure, tasks, kernel=runner.kernels(*fits.KERNELS), epochs=[epochs])
    keys = [column for column in ("dataset", "n", "seed", "model", "bandwidth", "noise") if column in table]
    return table.merge(limits[[*keys, *names.values()]])


def _loss_vanishes(rows: pd.DataFrame) -> Finding:
    losses = estimates(rows, "epoch", "train_mse")
    first = losses[min(losses)]
    last = losses[max(losses)]
    # The rule is for the paper's twenty epochs, so a shorter run that misses it has not failed.
    short = rows["epoch"].max() < EPOCHS
    return Finding([at_most(last, first / 5)], f"from {first:.2g} to {last:.2g}", last, "mse", cut_off=short)


def _settles(rows: pd.DataFrame) -> Finding | None:
    *earlier, last = estimates(rows, "epoch").values()
    return near_best(last, earlier) if earlier else None


def _interpolant_is_near_best(rows: pd.DataFrame) -> Finding:
    return near_best(estimate(rows, "interpolant_error"), estimates(rows, "epoch").values())


EXPERIMENT = Experiment(
    id="epochs",
    question="Does training for longer make the test error worse?",
    method="The authors' EigenPro drives the training loss toward zero. The thick line is the interpolant, "
    "where training would end. Classical overfitting would show as a test error that falls and then climbs.",
    paper="On all six data sets the test error levels off within a few epochs. On MNIST with the Laplace kernel it "
    "is 2.13% after one epoch and 1.58% after twenty, and the interpolant's is 1.57%.",
    run=run,
    paper_setting=published.PaperSetting(SIX_SETS),
    charts=[
        Chart("epoch", "test_error", reference="interpolant_error"),
        Chart("epoch", "test_mse", reference="interpolant_mse"),
        Chart("epoch", "train_mse", log="xy", reference="paper_train_mse"),
    ],
    claims=[
        Claim(
            "epochs.training",
            "The training loss heads to zero.",
            "The last epoch's training mse is at most a fifth of the first's, as in each of the paper's rows.",
            _loss_vanishes,
        ),
        Claim(
            "epochs.settles",
            "The test error settles instead of rising.",
            "The last epoch is behind the best earlier one by at most 1 point.",
            _settles,
        ),
        Claim(
            "epochs.interpolant",
            "The interpolant is as good as the best early stop, or nearly.",
            "It is behind the best epoch by at most 1 point.",
            _interpolant_is_near_best,
        ),
    ],
    keys=["model", "epoch"],
    values=["train_error", "train_mse", "paper_train_mse", "test_error", "paper_test_error", "test_mse"],
    where="epoch in (1, 2, 5, 10, 20)",
)
