from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch

from ridgeless.files.dataset import Dataset
from ridgeless.lab import fits
from ridgeless.lab.claims import Claim, Finding, at_least, at_most
from ridgeless.lab.estimates import Estimate, growth_exponent
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

SPECTRUM_ROWS = 1000
# The exponent of n that separates vanishing from level, and level from diverging.
FLAT = 0.2


def measure(task: Task, seed: int, kernel: str, ridge: float) -> Iterator[Row]:
    model, excess = fits.fit_pure_noise(task, kernel, seed, ridge)
    yield {
        "model": kernel,
        "fit": "ridge 1" if ridge else "interpolated",
        "excess_risk": excess.value,
        "excess_risk_se": excess.standard_error,
        "residual": model.residual_,
        "jitter": model.jitter_,
    }


def measure_spectrum(task: Task, seed: int, kernel: str) -> Iterator[Row]:
    values = torch.linalg.eigvalsh(fits.kernel_matrix(task, kernel, torch.float64)).flip(0) / len(task.x)
    for rank in sorted(set(np.geomspace(1, len(task.x), 60).astype(int).tolist())):
        yield {"model": kernel, "rank": rank, "eigenvalue": float(values[rank - 1])}


def _sphere() -> Dataset:
    """Draw rows uniformly on the unit sphere in ℝ⁸. This experiment uses no labels."""
    x = np.random.default_rng(0).standard_normal((25_000, 8))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return Dataset("sphere", x[:20_000], x[:20_000, 0] > 0, x[20_000:], x[20_000:, 0] > 0)


def run(runner: Runner) -> pd.DataFrame:
    tasks = runner.tasks(_sphere())
    sizes = runner.sizes(*runner.scale.sizes)
    parts = [
        runner.table(measure, tasks, sizes, kernel=runner.kernels(*fits.KERNELS), ridge=[0.0]),
        runner.table(measure, tasks, sizes, kernel=runner.kernels("gaussian"), ridge=[1.0]),
        runner.table(measure_spectrum, tasks, [SPECTRUM_ROWS], kernel=runner.kernels(*fits.KERNELS)),
    ]
    return pd.concat(parts, ignore_index=True)


def _regime(rows: pd.DataFrame, condition: Callable[[Estimate], Estimate]) -> Finding | None:
    risk = mean_by(rows, "n", "excess_risk")
    if len(risk) < 2:
        return None
    power = growth_exponent(rows, "excess_risk")
    measured = f"excess risk ∝ n^{power:.2f}, ending at {risk.iloc[-1]:.2g}"
    return Finding([condition(power)], measured, power, "as the exponent")


EXPERIMENT = Experiment(
    id="overfitting",
    question="Is fitting noise harmless, costly or ruinous in the long run?",
    method="The targets are pure noise of variance 1, so the best prediction is zero and the excess risk is the "
    "mean of f². It can vanish with n (benign), level off (tempered) or diverge (catastrophic). The rows are "
    "uniform on a sphere in 8 dimensions, unless you gave your own. The second panel shows the eigenvalues of K/n.",
    paper="Later work (Mallinar et al., arXiv:2207.06569): a ridge is benign; without one, a spectrum that falls as "
    "a power (Laplace) is tempered, and one that falls faster (Gaussian) is catastrophic.",
    run=run,
    axes=("n",),
    ignores=("noise", "max_epochs"),
    charts=[Chart("n", "excess_risk", style="fit", log="xy"), Chart("rank", "eigenvalue", log="xy")],
    claims=[
        Claim(
            "overfitting.benign",
            "With a ridge, the excess risk vanishes.",
            f"For the Gaussian kernel with ridge 1 it falls as n^−{FLAT} or faster.",
            lambda rows: _regime(rows, lambda power: at_most(power, -FLAT)),
            where="fit == 'ridge 1' and model == 'gaussian'",
        ),
        Claim(
            "overfitting.tempered",
            "The Laplace interpolant's levels off.",
            f"Its exponent of n is within ±{FLAT}.",
            lambda rows: _regime(rows, lambda power: at_most(abs(power), FLAT)),
            where="fit == 'interpolated' and model == 'laplace'",
        ),
        Claim(
            "overfitting.catastrophic",
            "The Gaussian interpolant's diverges.",
            f"It grows as n^{FLAT} or faster.",
            lambda rows: _regime(rows, lambda power: at_least(power, FLAT)),
            where="fit == 'interpolated' and model == 'gaussian'",
        ),
    ],
    keys=["model", "fit"],
    values=["excess_risk", "residual"],
    where="excess_risk.notna()",
)
