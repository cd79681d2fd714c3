from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from ridgeless.fitting.rows import Array
from ridgeless.lab import fits
from ridgeless.lab.claims import Claim, Finding, near_best
from ridgeless.lab.estimates import estimates, with_folds
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

RIDGES = (0.0, 0.001, 0.01, 0.1, 1.0, 10.0)
TREES = (1, 2, 4, 8, 16, 32, 64, 128)


def measure(task: Task, seed: int, kernel: str, ridges: tuple[float, ...]) -> Iterator[Row]:
    for ridge, fit in zip(ridges, fits.ridge_path(task, kernel, [task.labels], ridges, random_state=seed), strict=True):
        yield {"model": kernel, "ridge": ridge} | fit.measures(task, task.labels)


def measure_ensembles(task: Task, seed: int, trees: tuple[int, ...]) -> Iterator[Row]:
    task = task.with_first_label()
    y = task.labels

    def row(model: str, count: int, train: Array, test: Array) -> Row:
        errors = {"train_error": float(np.mean(train != y))} | with_folds("test_error", test != task.test_labels)
        return {"model": model, "trees": count} | errors

    # There are too few leaves for one tree to fit the rows alone, which would end the boosting at once.
    tree = DecisionTreeClassifier(max_leaf_nodes=max(len(y) // 25, 2), max_features="sqrt")
    boosted = AdaBoostClassifier(tree, n_estimators=trees[-1], random_state=seed).fit(task.x, y)
    stages = zip(boosted.staged_predict(task.x), boosted.staged_predict(task.x_test), strict=True)
    for count, (train, test) in enumerate(stages, 1):
        if count in trees:
            yield row("AdaBoost", count, train, test)

    forest = RandomForestClassifier(warm_start=True, random_state=seed)
    for count in trees:
        forest.set_params(n_estimators=count).fit(task.x, y)
        yield row("random forest", count, forest.predict(task.x), forest.predict(task.x_test))


def run(runner: Runner) -> pd.DataFrame:
    kernels = runner.kernels(*fits.KERNELS)
    path = runner.table(measure, runner.tasks("mnist", "20news", noisy=True), kernel=kernels, ridges=[RIDGES])
    ensembles = runner.table(measure_ensembles, runner.tasks("mnist", noisy=True, classes=True), trees=[TREES])
    return pd.concat([path, ensembles], ignore_index=True)


def _zero_is_near_best(rows: pd.DataFrame) -> Finding:
    errors = estimates(rows, "ridge")
    return near_best(errors.pop(0), errors.values())


def _no_harm_past_zero(rows: pd.DataFrame) -> Finding | None:
    reached = mean_by(rows, "trees", "train_error").eq(0).cummax()
    past = [error for trees, error in estimates(rows, "trees").items() if reached[trees]]
    return near_best(past[-1], past[:1]) if len(past) > 1 else None


EXPERIMENT = Experiment(
    id="ridge",
    question="How much regularisation is best?",
    method="A ridge penalty trades training fit for a smaller norm; at 0 the fit interpolates. For comparison, "
    "AdaBoost and a random forest go on adding trees after their training error has reached zero.",
    paper="Regularisation brings at most a small gain, and boosting and forests are known to behave alike.",
    run=run,
    ignores=("max_epochs",),
    charts=[
        Chart("ridge", "test_error", where="ridge.notna()"),
        *[Chart("trees", error, where="trees.notna()") for error in ("train_error", "test_error")],
    ],
    claims=[
        Claim(
            "ridge.zero",
            "No regularisation at all is about the best.",
            "Ridge 0 is behind the best other ridge by at most 1 point.",
            _zero_is_near_best,
            where="ridge.notna()",
        ),
        Claim(
            "ridge.ensembles",
            "More trees past zero training error do no harm.",
            "The last ensemble is behind the first one with no training error by at most 1 point.",
            _no_harm_past_zero,
            where="trees.notna()",
        ),
    ],
    keys=["model", "ridge"],
    values=["train_error", "test_error", "test_mse", "norm"],
    where="ridge.notna()",
)
