import math
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from ridgeless.fitting.rows import Array
from ridgeless.lab import fits, theory
from ridgeless.lab.claims import Claim, Finding, at_least, at_most
from ridgeless.lab.estimates import Estimate, estimate, estimates, total, with_folds
from ridgeless.lab.experiment import Chart, Experiment
from ridgeless.lab.experiments import spectrum
from ridgeless.lab.runner import Row, Runner
from ridgeless.lab.spectra import Prediction, Spectrum, interpolation_cost
from ridgeless.lab.task import Task
from ridgeless.lab.tidy import at_largest_n, groups, mean_by
from ridgeless.lab.wording import describe_value

SAMPLE_ROWS = 3000
SIZES = (100, 200, 400, 800, 1600)
LARGER_SIZES = (3200, 6400, 12_800)  # Above the quick scale, these show what happens past the sample.
LEVELS = (0.0, 0.3, 0.6)
RIDGES = (0.0, 0.1, 1.0, 10.0)
TEST_ROWS = 5000
# The prediction is of a mean over training sets. So small ones are drawn several times, to about this many rows in all.
DRAWN_ROWS = 1600
MOST_DRAWS = 8
_POOL_ROWS = 6400
_MOST_CORRECTION = 1.2
_MOST_COST = 2.0
_CLOSE = 0.1
_EXACT = "ridge == 0"


def measure(task: Task, seed: int, kernel: str, curve: tuple[int, ...], levels: tuple[float, ...]) -> Iterator[Row]:
    """The first rows give the spectrum. The fits draw from the last, which are other rows if the data have enough."""
    sample = task.subset(slice(SAMPLE_ROWS))
    pool = task.subset(slice(-_pool_rows(curve), None))
    eigen = fits.spectrum_of(sample, kernel)
    rows = len(sample.x)
    targets = [task.coding.variance**0.5 * task.encode(sample.noisy_labels(level, seed)) for level in levels]

    @cache
    def predict(n: int, ridge: float) -> list[Prediction]:
        if n <= rows:
            return eigen.predict(targets, n, ridge)
        # Past the sample, go on as the power of n that the curve has over its last doubling.
        ends = zip(predict(rows // 2, ridge), predict(rows, ridge), strict=True)
        return [last._replace(mse=last.mse * (last.mse / half.mse) ** math.log2(n / rows)) for half, last in ends]

    for n in sorted({min(size, len(pool.x)) for size in curve}):
        measured = _measured(pool, kernel, n, levels, seed)
        for ridge in RIDGES:
            for level, now, doubled in zip(levels, predict(n, ridge), predict(2 * n, ridge), strict=True):
                caution = _caution(eigen, now, n, ridge)
                yield {
                    "n": n,
                    "model": kernel,
                    "noise": level,
                    "ridge": ridge,
                    **measured[ridge, level],
                    "predicted_mse": now.mse,
                    "predicted_mse_se": now.mse * now.relative_error,
                    "doubled_mse": doubled.mse,
                    "sample_rows": rows,
                    "safe": caution is None,
                    "caution": caution,
                }


def _caution(eigen: Spectrum, prediction: Prediction, n: int, ridge: float) -> str | None:
    """Say why a prediction is not safe, from the sample alone."""
    if n > len(eigen.values):
        return "that is past the sample's size"
    if not eigen.is_resolved(n, ridge):
        return "it rests on eigenvalues that are round-off"
    if max(prediction.correction, 1 / prediction.correction) > _MOST_CORRECTION:
        return "some rows weigh far more than others"
    if interpolation_cost(eigen.values, n, ridge) > _MOST_COST:
        return "the fit magnifies noise so much that rare rows decide its error"
    if prediction.relative_error > _CLOSE:
        return "the sample is too small"
    return None


def _pool_rows(sizes: tuple[int, ...]) -> int:
    return max(_POOL_ROWS, *sizes)


def _measured(pool: Task, kernel: str, n: int, levels: tuple[float, ...], seed: int) -> dict[tuple[float, float], Row]:
    """Fit n random rows at each ridge and level of noise, and average over the draws."""
    rng = np.random.default_rng([seed, n])
    cases = list(product(RIDGES, levels))
    losses = []
    bounds = []
    for _ in range(np.clip(DRAWN_ROWS // n, 1, MOST_DRAWS)):
        rows = rng.permutation(len(pool.x))[:n]
        labellings = [pool.noisy_labels(level, int(rng.integers(2**31)))[rows] for level in levels]
        path = fits.ridge_path(pool.subset(rows), kernel, labellings, RIDGES, random_state=seed)
        each = list(zip(path, levels * len(RIDGES), labellings * len(RIDGES), strict=True))
        losses.append([pool.squared_errors(fit.test_scores, pool.test_labels, level) for fit, level, _ in each])
        bounds.append([_norm_bound(pool, fit, labels) for fit, _, labels in each])
    means = zip(cases, np.mean(losses, axis=0), np.mean(bounds, axis=0).tolist(), strict=True)
    return {case: with_folds("test_mse", by_row) | {"norm_bound": bound} for case, by_row, bound in means}


def _norm_bound(task: Task, fit: fits.ScoredFit, labels: Array) -> float:
    """Return the Rademacher bound on the test mse. Among outputs no longer than y, the loss's slope is at most 4‖y‖."""
    slope = 4 * np.linalg.norm(task.encode(labels), axis=1).max()
    gap = task.coding.variance * slope * theory.rademacher_bound(fit.norm, len(labels))
    return float(task.squared_errors(fit.train_scores, labels).mean() + gap)


def run(runner: Runner) -> pd.DataFrame:
    quick = runner.scale.name == "quick"
    usual = SIZES if quick else SIZES + LARGER_SIZES
    grid = {"kernel": runner.kernels(*fits.KERNELS), "levels": [runner.levels(*LEVELS)]}
    parts = []
    for task in runner.tasks("mnist") if quick else runner.tasks(*spectrum.SETS):
        sizes = tuple(runner.fit_sizes(runner.sizes(*usual), task))
        rows = min(SAMPLE_ROWS + _pool_rows(sizes), len(task.x))
        parts.append(runner.table(measure, [task], [rows], 1, TEST_ROWS, curve=[sizes], **grid))
    return pd.concat(parts, ignore_index=True)


def _predicts(rows: pd.DataFrame) -> Finding:
    predicted = mean_by(rows, "n", "predicted_mse")
    misses = [abs(Estimate(predicted[n]) / measured - 1) for n, measured in estimates(rows, "n", "test_mse").items()]
    mean = total(misses) / len(misses)
    # The sizes share one sample, so the predictions have one error between them.
    mean += Estimate.independent(0, (rows["predicted_mse_se"] / rows["predicted_mse"]).mean())
    return Finding([at_most(mean, _CLOSE)], f"{mean:.1%} off, and {max(misses):.1%} at worst", mean * 100, "%")


def _picks_the_ridge(rows: pd.DataFrame) -> Finding:
    rows = at_largest_n(rows)
    chosen = mean_by(rows, "ridge", "predicted_mse").idxmin()
    others = estimates(rows, "ridge", "test_mse")
    best = min(others, key=others.__getitem__)
    own = others.pop(chosen)
    regrets = [own / other - 1 for other in others.values()]
    text = f"it picks {chosen:g}, and {best:g} is best"
    return Finding([at_most(regret, 0.05) for regret in regrets], text, max(regrets) * 100, "% behind the best other")


def _bound_is_loose(rows: pd.DataFrame) -> Finding:
    bounds = mean_by(rows, ["noise", "n"], "norm_bound")
    shares = [measured / bounds[key] for key, measured in estimates(rows, ["noise", "n"], "test_mse").items()]
    least = Estimate(1.0) / max(shares)
    return Finding([at_least(least, 2)], f"at least {least:.3g} times the measured mse", least, "times")


def conclude(table: pd.DataFrame) -> Iterator[str]:
    for names, rows in groups(table, ["dataset", "model", *EXPERIMENT.conditions(table)]):
        exact = rows.query(_EXACT)
        yield f"{', '.join(names)}: {_accuracy(exact)} {_safety(exact)} {_gain(_last_with_least_noise(rows))}"


def _last_with_least_noise(rows: pd.DataFrame) -> pd.DataFrame:
    return at_largest_n(rows[rows["noise"] == rows["noise"].min()])


def _accuracy(rows: pd.DataFrame) -> str:
    means = mean_by(rows, ["noise", "n"], ["test_mse", "predicted_mse", "norm_bound"])
    miss = (means["predicted_mse"] / means["test_mse"] - 1).abs().max()
    looseness = (means["norm_bound"] / means["test_mse"]).min()
    measured = estimate(_last_with_least_noise(rows), "test_mse")
    return (
        f"the prediction is at most {miss:.0%} from the measured mse, whose own standard error is "
        f"{measured.standard_error / measured.value:.1%}. The norm bound is {looseness:.3g} times the mse or more."
    )


def _gain(rows: pd.DataFrame) -> str:
    """Speak of the interpolant, or where its prediction is not safe, of the best ridge."""
    ridge = 0 if rows.query(_EXACT)["safe"].all() else mean_by(rows, "ridge", "predicted_mse").idxmin()
    rows = rows[rows["ridge"] == ridge]
    n, sample, noise, now, then = rows[["n", "sample_rows", "noise", "predicted_mse", "doubled_mse"]].mean()
    basis = "should" if 2 * n <= sample and rows["safe"].all() else "may, by extrapolation,"
    labels = f" at {describe_value('noise', noise)}" if noise else ""
    fit = f" with ridge {ridge:g}" if ridge else ""
    return f"Going from {n:,.0f} to {2 * n:,.0f} rows {basis} change the mse{labels}{fit} by {then / now - 1:+.0%}."


def _safety(rows: pd.DataFrame) -> str:
    unsafe = rows[~rows["safe"]].sort_values("n")
    if unsafe.empty:
        return (
            f"The prediction is safe at all these sizes, but not past the sample's {rows['sample_rows'].min():,} rows."
        )
    return f"The prediction is first unsafe at {unsafe['n'].iloc[0]:,} rows, since {unsafe['caution'].iloc[0]}."


EXPERIMENT = Experiment(
    id="learning-curves",
    question="Can the test error be predicted, where the norm bounds fail?",
    method=f"The spectrum of one sample of up to {SAMPLE_ROWS:,} training rows predicts the test mse for any smaller "
    "size, noise and ridge: it is E₀ times the part of the target that the rows are too few to learn. The thick lines "
    "are those predictions, and the thin ones real fits, averaged over several draws of the rows. A cross marks a "
    "prediction that is not safe: it is past the sample's size, or has E₀ above 2, or the sample is too small or too "
    "uneven for it. The norm bound is Rademacher's for the squared loss.",
    paper="The paper shows that bounds on the norm cannot explain these errors, and asks for a new theory. This one is "
    "by Simon et al. (arXiv:2110.03922).",
    run=run,
    conclude=conclude,
    axes=("n", "noise"),
    ignores=("max_epochs",),
    charts=[
        Chart("n", "test_mse", style="noise", where=_EXACT, reference="predicted_mse", trusted="safe"),
        Chart("noise", "test_mse", log="", where=_EXACT, reference="predicted_mse", trusted="safe", largest_n=True),
        Chart("ridge", "test_mse", style="noise", reference="predicted_mse", trusted="safe", largest_n=True),
        Chart("n", "test_mse", style="noise", log="xy", where=_EXACT, reference="norm_bound"),
    ],
    claims=[
        Claim(
            "learning-curves.predicted",
            "The spectrum predicts the interpolant's test mse.",
            "It is within 10% on average over the sizes up to the sample's.",
            _predicts,
            by=("dataset", "model", "noise"),
            where=f"{_EXACT} and n <= sample_rows",
        ),
        Claim(
            "learning-curves.ridge",
            "It also picks a good ridge.",
            "At the largest n, no other ridge has a measured mse lower by over 5%.",
            _picks_the_ridge,
            by=("dataset", "model", "noise"),
        ),
        Claim(
            "learning-curves.bound",
            "The norm bound is far above the test mse.",
            "It is at least twice the interpolant's, at every size and level of noise.",
            _bound_is_loose,
            where=_EXACT,
        ),
    ],
    keys=["model", "noise"],
    values=["test_mse", "predicted_mse", "doubled_mse", "norm_bound"],
    where=_EXACT,
)
