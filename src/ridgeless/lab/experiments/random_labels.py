import math
from collections.abc import Iterator
from itertools import pairwise

import pandas as pd

from ridgeless.lab import fits, published, relu
from ridgeless.lab.claims import Claim, Finding, alike, at_least, at_most, in_points, was_stopped
from ridgeless.lab.estimates import Estimate, estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task

BY_SMOOTHNESS = ("laplace", "matern32", "matern52", "gaussian")
NETWORK = "ReLU network"
SETS = ("mnist", "svhn", "timit")
# Another sample and order of the batches moves a count of epochs by about this share, as measured on digits.
_SPREAD_OF_EPOCHS = 0.3


def measure(task: Task, seed: int, kernel: str, epochs: int) -> Iterator[Row]:
    labellings = {"original": task.labels, "random": task.noisy_labels(1.0, seed)}
    if kernel == NETWORK:
        results = [relu.overfit_network(task, labels, relu.DEPTH, epochs, seed) for labels in labellings.values()]
    else:
        functions = fits.overfit(task, kernel, list(labellings.values()), epochs, seed)
        pairs = zip(functions, labellings.values(), strict=True)
        results = [fit.measures(task, labels) | {"epochs": fit.epoch or 0} for fit, labels in pairs]
    for name, result in zip(labellings, results, strict=True):
        yield (
            {"model": kernel, "labels": name}
            | {key: result[key] for key in ("epochs", "train_error", "test_error", "test_error_folds")}
            | {"paper_epochs": published.epochs_to_overfit(task, kernel, name)}
        )


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks(*SETS, noisy=True)
    scale = runner.scale
    table = runner.table(measure, tasks, kernel=runner.kernels(*BY_SMOOTHNESS), epochs=[scale.max_epochs])
    if not runner.options.kernels:
        networks = runner.table(measure, tasks, kernel=[NETWORK], epochs=[scale.network_epochs])
        table = pd.DataFrame(table.to_dict("records") + networks.to_dict("records"))
    if was_stopped(table).any():
        runner.note("A run that is shown at the limit of epochs was stopped before it was overfitted, and needs more.")
    return table


def count_epochs(rows: pd.DataFrame) -> tuple[Estimate, str]:
    """Return the mean count, which is a lower bound if a run was stopped, and the same as text."""
    epochs = rows["epochs"].mean()
    text = f"over {epochs:.4g}" if was_stopped(rows).any() else f"{epochs:.4g}"
    return Estimate.independent(epochs, _SPREAD_OF_EPOCHS * epochs / math.sqrt(len(rows))), text


def unless_stopped(rows: pd.DataFrame, condition: Estimate) -> list[Estimate]:
    """A count that was cut off can neither meet nor miss an upper limit."""
    return [] if was_stopped(rows).any() else [condition]


def _compare(rows: pd.DataFrame, column: str, first: str, second: str) -> tuple[Estimate, str]:
    """Return the ratio of the epochs at two values of a column, and both counts in words."""
    above, above_text = count_epochs(rows[rows[column] == first])
    below, below_text = count_epochs(rows[rows[column] == second])
    return above / below, f"{above_text} epochs against {below_text}"


def _fits_easily(rows: pd.DataFrame) -> Finding:
    ratio, measured = _compare(rows, "labels", "random", "original")
    return Finding(unless_stopped(rows, at_most(ratio.log(), math.log(5))), measured, ratio, "times")


def _gaussian_is_slower(rows: pd.DataFrame) -> Finding:
    ratio, measured = _compare(rows, "model", "gaussian", "laplace")
    return Finding([at_least(ratio.log(), math.log(3))], measured, ratio, "times", cut_off=was_stopped(rows).any())


def _rises_with_smoothness(rows: pd.DataFrame) -> Finding:
    counts, texts = zip(*(count_epochs(rows[rows["model"] == model]) for model in BY_SMOOTHNESS), strict=True)
    conditions = [at_least(smoother.log(), rougher.log()) for rougher, smoother in pairwise(counts)]
    return Finding(conditions, ", ".join(texts) + " epochs", cut_off=was_stopped(rows).any())


def _similar_test_error(rows: pd.DataFrame) -> Finding:
    errors = estimates(rows, "model")
    laplace, gaussian = (errors[kernel] for kernel in fits.KERNELS)
    measured = f"Laplace {laplace:.1%}, Gaussian {gaussian:.1%}"
    return in_points([alike(laplace, gaussian, 0.02)], measured, laplace - gaussian, cut_off=was_stopped(rows).any())


EXPERIMENT = Experiment(
    id="random-labels",
    question="How hard is it to memorise labels that are pure noise?",
    method="The epochs until no training row is misclassified, on the original labels and on random ones. The "
    "kernels go from rough to smooth: Laplace, Matérn 3/2, Matérn 5/2, Gaussian, with the Matérn bandwidths "
    "between the other two. The network has three hidden layers. " + relu.RECIPE,
    paper="On all of MNIST the Laplace kernel takes 4 epochs for the original labels and 7 for random ones; the "
    "Gaussian takes 20 and 873.",
    run=run,
    paper_setting=published.PaperSetting(SETS),
    charts=[Chart("bandwidth", "epochs", style="labels", log="xy"), Chart("labels", "epochs", log="y")],
    claims=[
        Claim(
            "random-labels.easy",
            "The Laplace kernel, like a ReLU network, fits random labels easily.",
            "It overfits them in at most five times the epochs of the original labels.",
            _fits_easily,
            where=f"model in ('laplace', '{NETWORK}')",
        ),
        Claim(
            "random-labels.gaussian",
            "The Gaussian kernel takes far longer.",
            "On random labels it needs at least three times the Laplace kernel's epochs.",
            _gaussian_is_slower,
            by=("dataset",),
            where=f"labels == 'random' and model in {fits.KERNELS}",
            needs={"model": fits.KERNELS},
        ),
        Claim(
            "random-labels.test",
            "Yet on the original labels the two predict about as well.",
            "Their test errors are within 2 points.",
            _similar_test_error,
            by=("dataset",),
            where=f"labels == 'original' and model in {fits.KERNELS}",
            needs={"model": fits.KERNELS},
        ),
        Claim(
            "random-labels.smoothness",
            "The effort rises with the kernel's smoothness, as the authors conjecture.",
            "On random labels the epochs rise at each step from Laplace to Gaussian.",
            _rises_with_smoothness,
            by=("dataset",),
            where=f"labels == 'random' and model in {BY_SMOOTHNESS}",
            needs={"model": BY_SMOOTHNESS},
        ),
    ],
    keys=["model", "labels"],
    values=["epochs", "paper_epochs", "train_error", "test_error"],
)
