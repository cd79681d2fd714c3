import math
import warnings
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ridgeless.engine.solvers.eigenpro import AuthorsEigenPro
from ridgeless.fitting.rows import Array
from ridgeless.lab import fits, spectra
from ridgeless.lab.claims import Claim, Finding, at_most
from ridgeless.lab.estimates import estimate, estimates
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments.random_labels import count_epochs, unless_stopped
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.spectra import Spectrum
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import at_largest_n, groups

SETS = ("mnist", "synthetic2")
# All eigenvectors take time in proportion to the cube of the rows.
MAX_ROWS = 3000
_MOST_PREDICTED_EPOCHS = 10**6
_RANKS_WITH_A_COST = 30
# What is said of a whole spectrum stands in each of its rows, so the first will do.
_ONCE = "rank == 1"


def measure(task: Task, seed: int, kernel: str, epochs: int) -> Iterator[Row]:
    spectrum = fits.spectrum_of(task, kernel)
    values = spectrum.values
    n = len(values)
    if not spectrum.is_resolved(n):
        warnings.warn("The least eigenvalues are round-off, so the true E₀ is larger than shown.", stacklevel=2)
    random_labels = task.noisy_labels(1.0, seed)
    (memorised,) = fits.overfit(task, kernel, [random_labels], epochs, seed)
    _, excess = fits.fit_pure_noise(task, kernel, seed)
    whole = {
        "effective_dimension": spectra.effective_dimension(values, n),
        "interpolation_cost": spectrum.cost(n),
        "measured_cost": 1 + excess.value,
        "measured_cost_se": excess.standard_error,
        "least_eigenvalue": float(values[-1]),
        "predicted_epochs": _predicted_epochs(task, spectrum, random_labels),
        "epochs": memorised.epoch,
        "train_error": task.error(memorised.train_scores, random_labels),
    }
    power = task.coding.variance * spectrum.power(task.encode(task.labels))
    shares = power.cumsum() / power.sum()
    # Just below n, a few tiny eigenvalues of this one sample would decide E₀.
    with_cost = [*np.geomspace(1, n / 2, _RANKS_WITH_A_COST).round().astype(int).tolist(), n]
    costs = {rank: spectrum.cost(rank) for rank in with_cost}
    for rank, (value, along, share) in enumerate(np.c_[values, power, shares].tolist(), 1):
        own = {"rank": rank, "eigenvalue": value, "target_power": along, "target_share": share}
        yield {"model": kernel} | own | {"cost_at_rank": costs.get(rank, math.nan)} | whole


def _predicted_epochs(task: Task, spectrum: Spectrum, labels: Array) -> int:
    """Count EigenPro's epochs without running it. One shrinks the misfit along an eigenvector by exp(−step·nλ)."""
    solver = AuthorsEigenPro()
    n = len(labels)
    _, damped = solver.sizes(n)
    values = spectrum.values * np.minimum(spectrum.values[damped] / spectrum.values, 1) ** solver.damping
    # The authors' step, held to the one that fits a lone row. The eigenvalues sum to the mean of K's diagonal.
    step = min(1.5 / (min(solver.batch_size, n) * values[0]), 1 / spectrum.values.sum())
    along = spectrum.vectors.T @ task.encode(labels)

    def is_overfitted(epochs: int) -> bool:
        learned = -np.expm1(-epochs * step * n * values)
        return task.is_overfitted(spectrum.vectors @ (learned[:, None] * along), labels)

    return bisect_left(range(_MOST_PREDICTED_EPOCHS), True, lo=1, key=is_overfitted)


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks(*SETS, noisy=True)
    rows = runner.sizes(min(runner.scale.rows, MAX_ROWS))
    return runner.table(measure, tasks, rows, kernel=runner.kernels(*fits.KERNELS), epochs=[runner.scale.max_epochs])


def _predicts_cost(rows: pd.DataFrame) -> Finding:
    measured = estimate(rows, "measured_cost")
    predicted = rows["interpolation_cost"].mean()
    miss = measured / predicted - 1
    text = f"E₀ = {predicted:.3g}, measured {measured:.3g}"
    return Finding([at_most(abs(miss), 0.1)], text, miss * 100, "% off")


def _laplace_costs_less(rows: pd.DataFrame) -> Finding:
    predicted = rows.groupby("model")["interpolation_cost"].mean()
    measured = estimates(rows, "model", "measured_cost")
    ratio = measured["laplace"] / measured["gaussian"]
    text = f"E₀ = {predicted['laplace']:.3g} against {predicted['gaussian']:.3g}"
    return Finding([predicted["laplace"] < predicted["gaussian"], at_most(ratio, 1)], text, ratio, "times as measured")


def _predicts_epochs(rows: pd.DataFrame) -> Finding:
    counted, text = count_epochs(rows)
    ratio = counted / rows["predicted_epochs"].mean()
    conditions = unless_stopped(rows, at_most(abs(ratio.log()), math.log(3)))
    return Finding(conditions, f"{_predicted_text(rows)} predicted, {text} counted", ratio, "times")


def _predicted_text(rows: pd.DataFrame) -> str:
    epochs = rows["predicted_epochs"].mean()
    return "over a million" if epochs == _MOST_PREDICTED_EPOCHS else f"{epochs:,.0f}"


def conclude(table: pd.DataFrame) -> Iterator[str]:
    rows = at_largest_n(table.query(_ONCE))
    for names, of_set in groups(rows, ["dataset", *EXPERIMENT.conditions(rows)]):
        by_kernel = list(of_set.groupby("model", sort=False))
        costs = "; ".join(
            f"{kernel} {part['interpolation_cost'].mean():.3g} (measured {part['measured_cost'].mean():.3g})"
            for kernel, part in by_kernel
        )
        epochs = "; ".join(
            f"{kernel} has a least eigenvalue of {part['least_eigenvalue'].mean():.2g}, and should take "
            f"{_predicted_text(part)} epochs (counted: {count_epochs(part)[1]})"
            for kernel, part in by_kernel
        )
        yield (
            f"{', '.join(names)}: interpolating {of_set['n'].max():,} rows multiplies the noise's variance by E₀: "
            f"{costs}. To memorise random labels, {epochs}."
        )


EXPERIMENT = Experiment(
    id="spectrum",
    question="Why does an exact fit predict well, and why does Laplace bear noise better?",
    method="K's eigenvectors are patterns over the rows, from broad to fine. A real target lies mostly along the first "
    "few, which a fit learns. Noise lies equally along all, so an exact fit stores most of it in the long tail of fine "
    "patterns, which nearly cancel on new rows. E₀ is the factor by which the rest raises the test mse.\n"
    "Why Laplace bears noise better: its eigenvalues fall slowly, which spreads the noise thin and keeps E₀ near 1. "
    "The Gaussian's fall faster, so its E₀ is larger, and grows with the rows.\n"
    "Why it memorises sooner: an epoch learns each pattern in proportion to its eigenvalue, and random labels need "
    "even the last. As more rows crowd to a distance r, K's least eigenvalues fall only as r for Laplace, but as ever "
    "higher powers of r for the Gaussian. So a small gap on a sample widens to 7 epochs against 873 on all of MNIST.",
    paper="The paper leaves the question open. Later work answers it from the spectrum (Simon et al., "
    "arXiv:2110.03922; Mallinar et al., arXiv:2207.06569): eigenvalues that fall as i^−a give E₀ = a.",
    run=run,
    conclude=conclude,
    charts=[
        Chart("rank", "eigenvalue", log="xy"),
        Chart("rank", "target_share"),
        Chart("rank", "cost_at_rank"),
    ],
    claims=[
        Claim(
            "spectrum.cost",
            "The spectrum gives the cost of interpolating noise.",
            "The test mse of an interpolant of pure noise is within 10% of E₀.",
            _predicts_cost,
            where=_ONCE,
        ),
        Claim(
            "spectrum.laplace",
            "Laplace bears noise better, since its tail is heavier.",
            "Its E₀ is below the Gaussian's, and so is its measured cost.",
            _laplace_costs_less,
            by=("dataset",),
            where=_ONCE,
            needs={"model": fits.KERNELS},
        ),
        Claim(
            "spectrum.epochs",
            "The spectrum gives the epochs that random labels take.",
            "EigenPro's count is within a factor of three of the prediction.",
            _predicts_epochs,
            where=_ONCE,
        ),
    ],
    keys=["model"],
    values=[
        "effective_dimension",
        "interpolation_cost",
        "measured_cost",
        "least_eigenvalue",
        "predicted_epochs",
        "epochs",
    ],
    where=_ONCE,
)
