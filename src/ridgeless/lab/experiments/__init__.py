"""One experiment a file, in the order of the report."""

from ridgeless.errors import InputError
from ridgeless.lab.experiment import Experiment
from ridgeless.lab.experiments import (
    bounds,
    double_descent,
    epochs,
    high_noise,
    interpolation,
    learning_curves,
    losses,
    neighbours,
    network,
    noise,
    norm,
    overfitting,
    random_labels,
    ridge,
    spectrum,
)

_IN_ORDER = (
    interpolation, epochs, ridge, noise, norm, bounds, high_noise, random_labels, network, losses, neighbours,
    double_descent, overfitting, spectrum, learning_curves,
)  # fmt: skip
EXPERIMENTS = {module.EXPERIMENT.id: module.EXPERIMENT for module in _IN_ORDER}


def find_experiment(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise InputError(f"There is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}.")
    return EXPERIMENTS[name]
