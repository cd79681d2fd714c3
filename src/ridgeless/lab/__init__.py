"""The experiments of Belkin, Ma and Mandal (2018), each as a function that returns a tidy table."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from ridgeless.errors import InputError
from ridgeless.kernels import Kernel
from ridgeless.lab import theory
from ridgeless.lab.experiment import Experiment
from ridgeless.lab.experiments import EXPERIMENTS, find_experiment
from ridgeless.lab.options import Variations
from ridgeless.lab.own_data import as_dataset
from ridgeless.lab.runner import Row, Runner

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "bounds", "double_descent", "epochs", "high_noise", "interpolation", "learning_curves", "losses", "neighbours",
    "network", "noise", "norm", "overfitting", "plot", "random_labels", "ridge", "spectrum", "theory", "verdicts",
]  # fmt: skip

# Several experiments use the same fits, so the functions share their finished cells.
_FINISHED_CELLS: dict[str, Row] = {}


def plot(table: pd.DataFrame, experiment: str | None = None) -> "Figure":
    """Draw an experiment's charts.

    Parameters
    ----------
    table : DataFrame of shape (n_measurements, n_columns)
        What an experiment returned, or some of its rows.
    experiment : str, optional
        The experiment's name, for a table that was read from a CSV file.

    Returns
    -------
    matplotlib.figure.Figure
        Jupyter shows it, and its `savefig` writes it to a file.
    """
    from ridgeless.lab.figures import draw_together  # matplotlib is an extra

    return draw_together(_experiment_of(table, experiment), table)


def verdicts(table: pd.DataFrame, experiment: str | None = None) -> pd.DataFrame:
    """Judge an experiment's claims, case by case.

    Parameters
    ----------
    table : DataFrame of shape (n_measurements, n_columns)
        What an experiment returned.
    experiment : str, optional
        The experiment's name, for a table that was read from a CSV file.

    Returns
    -------
    DataFrame of shape (n_cases, 13)
        The claim's `id` and words, the `case`, its `setting`, `outcome` and `n`, and what was `measured`. `value`
        is the figure on which the rule turns, in `unit`, with its `standard_error`, and `spread` its range over
        the `seeds`. `doubt` says why a case is undecided.
    """
    cases = [
        {"id": claim["id"], "claim": claim["claim"]} | case | {"seeds": len(case["seeds"])}
        for claim in _experiment_of(table, experiment).judge(table)
        for case in claim["cases"] + claim["undecided"]
    ]
    columns = ["id", "claim", "case", "setting", "outcome", "n", "measured", "value", "unit", "spread", "seeds"]
    return pd.DataFrame(cases, columns=[*columns, "standard_error", "doubt"])


def _experiment_of(table: pd.DataFrame, name: str | None) -> Experiment:
    if not isinstance(table, pd.DataFrame) or not {"dataset", "model", "n", "seed"} <= set(table):
        raise InputError("Give the table that an experiment returned, as in lab.plot(lab.noise()).")
    name = name or table.attrs.get("experiment")
    if not name:
        raise InputError('This table does not say which experiment made it. Name it, as in experiment="noise".')
    experiment = find_experiment(name.replace("_", "-"))
    for column in experiment.keys + experiment.values:
        if column not in table:
            raise InputError(f"This is not a table of {name}: it has no column {column!r}.")
    return experiment


def _as_function(name: str) -> Callable[..., pd.DataFrame]:
    def experiment(
        data: Any = None,
        y: Any = None,
        *,
        scale: str = "quick",
        seed: int = 0,
        kernels: str | Kernel | Iterable[str | Kernel] | None = None,
        bandwidths: float | Iterable[float] | None = None,
        noise: float | Iterable[float] | None = None,
        sizes: int | Iterable[int] | None = None,
        seeds: int | Iterable[int] | None = None,
        max_epochs: int | None = None,
        overfit: bool = True,
        task: str = "auto",
    ) -> pd.DataFrame:
        options = Variations.checked(seed, kernels, bandwidths, noise, sizes, seeds, max_epochs, overfit, task)
        runner = Runner(scale, options, as_dataset(data, y), finished=_FINISHED_CELLS)
        table = EXPERIMENTS[name].table(runner)
        conclusions = list(EXPERIMENTS[name].conclude(table))
        table.attrs = {"experiment": name, "notes": runner.notes, "conclusions": conclusions}
        return table

    experiment.__name__ = experiment.__qualname__ = name.replace("-", "_")
    experiment.__doc__ = f"""{EXPERIMENTS[name].question}

    Parameters
    ----------
    data : str, Dataset, or array or data frame of shape (n_rows, n_features), optional
        A data set's name, or your own rows. By default the experiment runs on the paper's sets.
    y : array of shape (n_rows,) or (n_rows, n_labels), or str, optional
        The targets of your own rows, or the name of their column in the data frame.
    scale : {{"quick", "standard", "paper"}}
        How many rows, seeds and epochs are used, where the options below do not say.
    seed : int
        The first random seed.
    kernels : str or Kernel, or a list of them, optional
    bandwidths : float or list of float, optional
        Each kernel is run at each of them.
    noise : float or list of float, optional
        Shares of the labels to draw again, from 0 to 1.
    sizes : int or list of int, optional
        Numbers of training rows.
    seeds : int or list of int, optional
        How many seeds to run, or which.
    max_epochs : int, optional
        The most epochs for which a model is trained.
    overfit : bool
        Whether `noise`, `norm` and `high_noise` train by SGD beside the interpolants.
    task : {{"auto", "classification", "regression"}}
        How your own targets are read. "auto" takes up to 100 different whole numbers as classes.

    Returns
    -------
    DataFrame of shape (n_measurements, n_columns)
        Errors are fractions. `attrs["notes"]` reports stand-ins, jitter and missed tolerances, and
        `attrs["conclusions"]` has what `spectrum` and `learning_curves` find, in words.
    """
    return experiment


interpolation = _as_function("interpolation")
epochs = _as_function("epochs")
ridge = _as_function("ridge")
noise = _as_function("noise")
norm = _as_function("norm")
bounds = _as_function("bounds")
high_noise = _as_function("high-noise")
random_labels = _as_function("random-labels")
network = _as_function("network")
losses = _as_function("losses")
neighbours = _as_function("neighbours")
double_descent = _as_function("double-descent")
overfitting = _as_function("overfitting")
spectrum = _as_function("spectrum")
learning_curves = _as_function("learning-curves")
