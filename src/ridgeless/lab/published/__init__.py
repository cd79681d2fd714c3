"""What Belkin, Ma and Mandal (2018, arXiv:1802.01396) ran, and the numbers in their Tables 1–7.

Each function gives None unless the data, the size and the kernel are the paper's.
"""

import sys
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import pandas as pd

from ridgeless.lab.task import Task

# The sets that can be had as the paper had them: their names there, and their training and test rows.
_COMPARABLE = {"mnist": ("MNIST", 60_000, 10_000), "cifar10": ("CIFAR-10", 50_000, 10_000)}
_MODELS = ("laplace", "gaussian", "1-NN", "3-NN", "5-NN")


@dataclass(frozen=True)
class PaperSetting:
    """The data sets, the most rows and the noise levels of an experiment in the paper. No sets means it has none."""

    sets: tuple[str, ...] = ()
    rows: int = sys.maxsize
    noise: tuple[float, ...] = (0.0,)

    def classify(self, task: Task, row: dict[str, Any]) -> str:
        """Say whether a row of a table is in the "paper"'s setting, on a "sample" or stand-in, or an "extension"."""
        stand_in = task.source == "digits"
        usual = task.bandwidth(row["model"])
        same_model = row["model"] in _MODELS and row.get("bandwidth", usual) == usual
        same_noise = row.get("noise", 0) in self.noise
        same_set = ("mnist" if stand_in else task.source) in self.sets
        if not (same_model and same_noise and same_set):
            return "extension"
        whole = row["n"] >= min(self.rows, len(task.x)) and row["n_test"] == len(task.x_test)
        return "paper" if whole and not stand_in and not task.note else "sample"


def by_epoch(task: Task, kernel: str, metric: str, epoch: int | None) -> float | None:
    """Return an error as a fraction, or an mse, after an epoch. With `epoch` None it is the interpolant's."""
    table = _table("epochs", "dataset", "kernel", "metric")
    name = _whole_set(task)
    column = "interpolant" if epoch is None else f"epoch_{epoch}"
    # The paper's mse on CIFAR-10 seems to be for ±1 targets, and ours is for 0/1.
    if name is None or column not in table or (metric.endswith("mse") and name != "MNIST"):
        return None
    return _number(table[column], (name, kernel, metric), 100 if metric.endswith("ce") else 1)


def epochs_to_overfit(task: Task, kernel: str, labels: str) -> int | None:
    if _whole_set(task) != "MNIST":
        return None
    epochs = _table("epochs_to_overfit", "kernel", "labels")["MNIST"].get((kernel, labels))
    return None if epochs is None else int(epochs)


def neighbours(task: Task, method: str, noise: float) -> float | None:
    table = _table("neighbours", "noise_percent", "method")
    column = f"n_{task.n_sampled}"
    if task.source != "mnist" or len(task.x_test) != 10_000 or column not in table:
        return None
    return _number(table[column], (100 * noise, method), 100)


def _number(column: pd.Series, key: tuple[Any, ...], unit: int) -> float | None:
    return float(column[key]) / unit if key in set(column.index) else None


def _whole_set(task: Task) -> str | None:
    name, *rows = _COMPARABLE.get(task.source, (None, 0, 0))
    return name if rows == [task.n_sampled, len(task.x_test)] and not task.noise else None


@cache
def _table(name: str, *keys: str) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv").open() as file:
        return pd.read_csv(file, index_col=list(keys))
