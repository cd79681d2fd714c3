from collections.abc import Iterator

import pandas as pd

from ridgeless.lab import fits, published, relu
from ridgeless.lab.claims import Claim, Finding, in_points, tolerance, unless_stopped
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

BY_SMOOTHNESS = ("laplace", "matern32", "matern52", "gaussian")
NETWORK = "ReLU network"
SETS = ("mnist", "svhn", "timit")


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
            | {key: result[key] for key in ("epochs", "train_error", "test_error")}
            | {"paper_epochs": published.epochs_to_overfit(task, kernel, name)}
        )


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks(*SETS, noisy=True)
    scale = runner.scale
    table = runner.table(measure, tasks, kernel=runner.kernels(*BY_SMOOTHNESS), epochs=[scale.max_epochs])
    if not runner.options.kernels:
        networks = runner.table(measure, tasks, kernel=[NETWORK], epochs=[scale.network_epochs])
        table = pd.DataFrame(table.to_dict("records") + networks.to_dict("records"))
    if table["train_error"].any():
        runner.note("A run that is shown with a training error was stopped at the limit of epochs, and needs more.")
    return table


def _epochs(rows: pd.DataFrame, by: str) -> tuple[pd.Series, pd.Series]:
    """Return the epochs as numbers, which are lower bounds for a run that was stopped, and as text."""
    epochs = mean_by(rows, by, "epochs")
    stopped = mean_by(rows, by, "train_error") > 0
    return epochs, stopped.map({True: "over ", False: ""}) + epochs.map("{:.4g}".format)


def _fits_easily(rows: pd.DataFrame) -> Finding:
    epochs, text = _epochs(rows, "labels")
    ratio = epochs["random"] / epochs["original"]
    measured = f"{text['random']} epochs against {text['original']}"
    return Finding(None if rows["train_error"].any() else ratio <= 5, measured, ratio, "times")


def _gaussian_is_slower(rows: pd.DataFrame) -> Finding:
    epochs, text = _epochs(rows, "model")
    ratio = epochs["gaussian"] / epochs["laplace"]
    measured = f"{text['gaussian']} epochs against {text['laplace']}"
    return Finding(unless_stopped(ratio >= 3, rows), measured, ratio, "times")


def _rises_with_smoothness(rows: pd.DataFrame) -> Finding:
    effort = mean_by(rows, "model", ["epochs", "train_error"]).loc[list(BY_SMOOTHNESS)].to_numpy().tolist()
    measured = ", ".join(_epochs(rows, "model")[1][list(BY_SMOOTHNESS)]) + " epochs"
    return Finding(unless_stopped(effort == sorted(effort), rows), measured)


def _similar_test_error(rows: pd.DataFrame) -> Finding:
    laplace, gaussian = mean_by(rows, "model")[list(fits.KERNELS)]
    holds = unless_stopped(abs(laplace - gaussian) <= tolerance(laplace, rows, 0.02), rows)
    return in_points(holds, f"Laplace {laplace:.1%}, Gaussian {gaussian:.1%}", laplace - gaussian)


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
            "Their test errors are within 2 points or two standard errors.",
            _similar_test_error,
            by=("dataset",),
            where=f"labels == 'original' and model in {fits.KERNELS}",
            needs={"model": fits.KERNELS},
        ),
        Claim(
            "random-labels.smoothness",
            "The effort rises with the kernel's smoothness, as the authors conjecture.",
            "On random labels the epochs never fall from Laplace to Gaussian; ties go by the training error left.",
            _rises_with_smoothness,
            by=("dataset",),
            where=f"labels == 'random' and model in {BY_SMOOTHNESS}",
            needs={"model": BY_SMOOTHNESS},
        ),
    ],
    keys=["model", "labels"],
    values=["epochs", "paper_epochs", "train_error", "test_error"],
)
