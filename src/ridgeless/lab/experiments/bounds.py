from collections.abc import Iterator

import numpy as np
import pandas as pd

from ridgeless.lab import fits, theory
from ridgeless.lab.claims import Claim, Finding, at_least, at_most
from ridgeless.lab.estimates import Estimate, estimates, growth_exponent
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments import noise
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import mean_by

# The theorem's growth, exp(n^(1/d)), can be seen only in few dimensions, and before K turns singular.
FEW_FEATURES = 5
GROWTH_SIZES = (75, 150, 300, 600, 1200)
_BOUNDS = "quantity in ('true gap', 'Rademacher', 'norm shape')"


def measure_growth(task: Task, seed: int, features: int, noise: float) -> Iterator[Row]:
    """Measure the Gaussian interpolant's norm on the few columns that vary most, with label noise."""
    x = task.x[:, np.argsort(-task.x.var(axis=0))[:features]]
    x, first = np.unique(x, axis=0, return_index=True)
    model = fits.kernel_machine(task, "gaussian", bandwidth=float(x.std(axis=0).mean()) or 1.0, dtype="float64")
    model.fit(x, task.encode(task.noisy_labels(noise, seed))[first])
    # A jittered fit does not interpolate, so its norm says nothing of the theorem.
    exact = model.converged_ and not model.jitter_
    yield {
        "features": x.shape[1],
        "model": "gaussian",
        "noise": noise,
        "quantity": "growth",
        "norm": model.rkhs_norm_ if exact else None,
    }


def run(runner: Runner) -> pd.DataFrame:
    # The noise experiment's levels make this reuse its cells.
    levels = runner.levels(0.1)
    fitted = noise.curves(runner, runner.tasks("synthetic1", "synthetic2", classes=True), [0])
    fitted = fitted[fitted["noise"].isin(levels)]
    norm = fitted["norm"]
    n = fitted["n"]
    kept = fitted.filter(
        ["dataset", "n", "n_test", "seed", "features", "model", "bandwidth", "noise", "norm", "target"]
    )
    gap = fitted["test_error"] - fitted["train_error"]
    rademacher_se = theory.rademacher_bound(fitted["norm_se"], n)
    fat_shattering = theory.fat_shattering_bound(norm, n, fitted["features"])
    parts = [
        kept.assign(quantity="true gap", value=gap, value_folds=fitted["test_error_folds"]),
        kept.assign(quantity="Rademacher", value=theory.rademacher_bound(norm, n), value_se=rademacher_se),
        kept.assign(quantity="norm shape", value=theory.norm_bound(norm, n)),
        # This one holds for smooth kernels only.
        kept.assign(quantity="fat-shattering shape", value=fat_shattering).query("model == 'gaussian'"),
    ]

    if not runner.options.bandwidths:  # the theorem's fit needs one of its own, for the few columns
        parts += [_growth(runner, level) for level in levels]
    return (
        pd.concat(parts, ignore_index=True).replace(np.inf, np.nan).reindex(columns=[*parts[0], "value_se", "growth"])
    )


def _growth(runner: Runner, level: float) -> pd.DataFrame:
    tasks = runner.tasks("synthetic2", classes=True)
    rows = runner.table(measure_growth, tasks, GROWTH_SIZES, 3, features=[FEW_FEATURES], noise=[level])
    rows = rows.astype({"norm": float}).dropna(subset="norm").assign(growth=np.nan)
    if rows["n"].nunique() >= 3:
        d = rows["features"].iloc[0]
        rows["growth"] = theory.norm_growth(rows["n"], d, *theory.fit_norm_growth(rows["n"], rows["norm"], d))
    return rows


def _trivial_while_gap_stays(rows: pd.DataFrame) -> Finding:
    *_, bound = estimates(rows[rows["quantity"] == "Rademacher"], "n", "value").values()
    *_, before, gap = estimates(rows[rows["quantity"] == "true gap"], "n", "value").values()
    measured = f"bound {bound:.2f}, gap {before:.2f} then {gap:.2f}"
    return Finding([at_least(bound, 0.5), at_most(abs(gap - before), 0.05)], measured, bound, "as the bound")


def _grows_as_in_theorem(rows: pd.DataFrame) -> Finding:
    measured = np.log(mean_by(rows, "n", "norm"))
    fitted = np.log(mean_by(rows, "n", "growth"))
    explained = Estimate.independent(1 - np.square(measured - fitted).mean() / measured.var(ddof=0))
    power = growth_exponent(rows, "norm")
    conditions = [at_least(explained, 0.95), at_least(power, 0.5)]
    return Finding(conditions, f"R² = {explained:.3f}, about n^{power:.1f}", explained, "as R²")


EXPERIMENT = Experiment(
    id="bounds",
    question="Do the classical guarantees explain why these fits predict well?",
    method="A generalisation bound limits the gap between test and training error; above 0.5 it promises no more "
    "than a coin. Here are the Rademacher bound 2‖f‖/√n and the true gap for interpolants of noisy labels. The "
    "norm bound ‖f‖²/n and the fat-shattering bound √(logᵈ(2‖f‖)/n) have unknown constants, so only their "
    "shapes mean anything. The last panel fits the theorem's A·exp(B·n^(1/d)) on five columns.",
    paper="For a smooth kernel, any function that t-overfits noisy data has a norm above A·exp(B·n^(1/d)), so "
    "bounds that are polynomial in the norm become trivial as n grows.",
    run=run,
    paper_setting=noise.PAPER_SETTING,
    axes=("n",),
    ignores=("max_epochs",),
    charts=[
        Chart("n", "value", style="quantity", log="xy", where=_BOUNDS),
        Chart("n", "value", ("dataset", "quantity"), log="xy", where="quantity == 'fat-shattering shape'"),
        Chart("n", "norm", ("dataset", "quantity"), log="xy", where="quantity == 'growth'", reference="growth"),
    ],
    claims=[
        Claim(
            "bounds.trivial",
            "Norm bounds turn trivial while the true gap stays put.",
            "At the largest n the Rademacher bound is 0.5 or more, and the gap has moved by at most 5 points since "
            "the size before.",
            _trivial_while_gap_stays,
            where=_BOUNDS,
            varies=("n",),
        ),
        Claim(
            "bounds.growth",
            "The Gaussian interpolant's norm grows as the theorem says.",
            "The theorem's form explains 95% of the variance of log ‖f‖, and the norm outgrows √n.",
            _grows_as_in_theorem,
            where="growth.notna()",
            varies=("n",),
            extension=True,
        ),
    ],
    keys=["model", "quantity"],
    values=["norm", "value"],
    where="quantity != 'growth'",
)
