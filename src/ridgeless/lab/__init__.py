"""The experiments of Belkin, Ma and Mandal (2018), each as a function that returns a tidy table."""

from collections.abc import Callable

import pandas as pd

from ridgeless.io.dataset import Dataset
from ridgeless.lab import theory
from ridgeless.lab.bench import Bench
from ridgeless.lab.experiments import EXPERIMENTS

__all__ = [
    "bounds", "double_descent", "epochs", "high_noise", "interpolation", "losses", "neighbours", "network",
    "noise", "norm", "overfitting", "random_labels", "ridge", "theory",
]  # fmt: skip


def _as_function(name: str) -> Callable[..., pd.DataFrame]:
    def experiment(data: str | Dataset | None = None, *, scale: str = "quick", seed: int = 0) -> pd.DataFrame:
        return EXPERIMENTS[name].run(Bench(scale, seed, data))

    experiment.__name__ = experiment.__qualname__ = name.replace("-", "_")
    experiment.__doc__ = f"""{EXPERIMENTS[name].question}

    `data` is a data set's name or a `Dataset`; by default the experiment runs on the paper's sets.
    `scale` is "quick", "standard" or "paper". Errors in the table are fractions.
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
