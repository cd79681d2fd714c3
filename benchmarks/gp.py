"""Gaussian processes and banded ridge with default settings, each beside its peer if that can be imported.

python benchmarks/gp.py
python benchmarks/gp.py map tables --without-peers --tables uci_pol

The peers are gpboost, himalaya and scikit-learn. Times are CPU seconds, so set OMP_NUM_THREADS=1 to compare them.
"""

import argparse
import os
import resource
import time
import timeit
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from large import apart
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, WhiteKernel
from sklearn.metrics import r2_score

from ridgeless import GPRegressor, KernelRegressorCV
from ridgeless.kernels import Fixed, Gaussian, Linear, Matern32, Periodic

# The exact process of Lin et al. (2023) has this rmse and negative log likelihood, as means of five splits.
PUBLISHED = {"uci_pol": (0.081, -1.17), "uci_bike": (0.037, -2.62), "uci_protein": (0.503, 0.62)}
HARTMANN_HEIGHTS = np.array([1, 1.2, 3, 3.2])
HARTMANN_RATES = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
)
HARTMANN_PEAKS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def table(name):
    return pd.read_parquet(Path(os.environ["RIDGELESS_DATA"]) / "large" / f"{name}.parquet")


def published_split(name):
    frame = table(name)
    test = frame.pop("test").to_numpy(bool)
    y = frame.pop("target").to_numpy(float)
    x = frame.to_numpy(float)
    return x[~test], y[~test], x[test], y[test]


def timed(work, *arguments, **options):
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


def ours(x, y, new, **options):
    """Return the model, the mean and the deviation of new observations, and the seconds to fit and to predict."""
    model, fitting = timed(GPRegressor(**options).fit, x, y)
    (mean, std), predicting = timed(model.predict, new, return_std=True)
    return model, mean, np.sqrt(std**2 + model.noise_), fitting, predicting


def interval_scores(low, high, y):
    missed = np.maximum(low - y, y - high).clip(min=0)
    return f"interval score {np.mean(high - low + 40 * missed):.2f}  coverage {np.mean(missed == 0):.1%}"


def map_scores(mean, std, y):
    z = (y - mean) / std
    crps = np.mean(std * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5))
    rmse = np.sqrt(np.mean((y - mean) ** 2))
    return f"rmse {rmse:.3f}  CRPS {crps:.3f}  {interval_scores(mean - 1.96 * std, mean + 1.96 * std, y)}"


def map_by_us(seed):
    x, y, new, truth = published_split("modis_temperature")
    model, mean, std, fitting, predicting = ours(x, y, new, random_state=seed)
    line = f"GPRegressor  {map_scores(mean, std, truth)}  {fitting:.0f} + {predicting:.0f} s  {peak()}"
    intervals = interval_scores(*model.predict_interval(new[::7], 0.95).T, truth[::7])
    return f"{line}\n  predict_interval, on every 7th row: {intervals}\n  {model.kernel_}, noise {model.noise_:.2g}"


def map_by_gpboost():
    import gpboost

    x, y, new, truth = published_split("modis_temperature")

    def fit():
        model = gpboost.GPModel(gp_coords=x, cov_function="exponential", gp_approx="vecchia", num_neighbors=20)
        return model.fit(y=y, X=np.column_stack([np.ones(len(x)), x - x.mean(0)]))

    model, fitting = timed(fit)
    basis = np.column_stack([np.ones(len(new)), new - x.mean(0)])
    found, predicting = timed(model.predict, gp_coords_pred=new, X_pred=basis, predict_var=True)
    scores = map_scores(found["mu"], np.sqrt(found["var"]), truth)
    return f"GPBoost      {scores}  {fitting:.0f} + {predicting:.0f} s  {peak()}"


def on_map(options):
    """The competition of Heaton et al. (2019): fill in the temperatures under clouds."""
    for seed in options.seeds:
        apart(map_by_us, seed)
    if options.peers and find_spec("gpboost"):
        apart(map_by_gpboost)


def random_map(n):
    """Waves of all lengths, with more power in the long ones, and a noise of 0.1."""
    rng = np.random.default_rng(0)
    lengths = np.geomspace(0.003, 1, 100)
    angles, phases = rng.uniform(0, 2 * np.pi, (2, len(lengths)))
    x = rng.random((n + n // 500, 2))
    y = 0.1 * rng.standard_normal(len(x))
    for length, angle, phase in zip(lengths, angles, phases, strict=True):
        y += np.sqrt(length) * np.sin(2 * np.pi / length * x @ [np.cos(angle), np.sin(angle)] + phase)
    model, mean, std, fitting, predicting = ours(x[:n], y[:n], x[n:])
    scores = map_scores(mean, std, y[n:])
    return f"{n:>9,} rows  {scores}  {fitting:.0f} + {predicting:.0f} s  {peak()}  {model.n_neighbors_} neighbours"


def million(_):
    for n in (100_000, 1_000_000):
        apart(random_map, n)


def one_table(name):
    x, y, new, truth = published_split(name)
    model, mean, std, fitting, predicting = ours(x, (y - y.mean()) / y.std(), new)
    truth = (truth - y.mean()) / y.std()
    rmse, loss = PUBLISHED[name]
    return (
        f"{name:<12} rmse {np.sqrt(np.mean((mean - truth) ** 2)):.4f} (published {rmse})  "
        f"negative log likelihood {-norm.logpdf(truth, mean, std).mean():.3f} ({loss})  "
        f"fit {fitting:.0f} s  deviations {predicting:.1f} s  {peak()}  exact mean: {model.exact_}"
    )


def tables(options):
    for name in options.tables:
        apart(one_table, name)


def neighbours(options):
    """Set Vecchia's approximation beside the exact process, on 3,000 rows and with the kernel that is learned there."""
    for name in ["modis_temperature", *options.tables]:
        x, y, new, _ = published_split(name)
        rng = np.random.default_rng(0)
        rows = rng.choice(len(x), 3000, replace=False)
        x, y, new = x[rows], y[rows], new[rng.choice(len(new), 500, replace=False)]
        exact = GPRegressor().fit(x, y)
        _, exact_std = exact.predict(new, return_std=True)
        for count in (30, 64):
            model = GPRegressor(exact.kernel_, noise=exact.noise_, optimize=False, neighbors=count).fit(x, y)
            gap = (exact.log_marginal_likelihood_ - model.log_marginal_likelihood_) / len(x)
            changes = np.abs(model.predict(new, return_std=True)[1] / exact_std - 1)
            print(
                f"{name:<18} {count} neighbours  log likelihood {gap:+.4f} a row lower  "
                f"deviations off by {changes.mean():.1%} on average, {changes.max():.1%} at most"
            )


def hartmann(x):
    return np.exp(-(HARTMANN_RATES * (x[:, None] - HARTMANN_PEAKS) ** 2).sum(2)) @ HARTMANN_HEIGHTS


def one_row(_):
    x = np.random.default_rng(0).random((201, 6))
    model = GPRegressor().fit(x[1:], hartmann(x[1:]))
    kernel = model.kernel_.right * Matern(model.kernel_.left.scale, nu=2.5)
    peer = GaussianProcessRegressor(kernel, alpha=model.noise_, optimizer=None).fit(x[1:], hartmann(x[1:]))
    for one in (model, peer):
        timer = timeit.Timer(lambda one=one: one.predict(x[:1], return_std=True), timer=time.process_time)
        print(f"{type(one).__name__:<25} {min(timer.repeat(5, 500)) / 500 * 1e6:.0f} µs")


def banded(options):
    """Each target follows mainly one or two of three sets of columns, as voxels follow the features of a film."""
    for n, widths in ((1000, (20, 300, 1000)), (2000, (10, 50, 200))):
        rng = np.random.default_rng(0)
        blocks = [rng.standard_normal((n + 1000, width)) for width in widths]
        shares = rng.dirichlet([0.3] * len(widths), 300).T
        slopes = [rng.standard_normal((w, 300)) * np.sqrt(share / w) for w, share in zip(widths, shares, strict=True)]
        x = np.hstack(blocks)
        y = x @ np.vstack(slopes) + 0.7 * rng.standard_normal((len(x), 300))
        places = np.split(np.arange(x.shape[1]), np.cumsum(widths)[:-1])
        first, *others = (Linear(columns=columns) for columns in places)
        model, seconds = timed(KernelRegressorCV(sum(others, first), weights_per_target=True).fit, x[:n], y[:n])
        print(f"{n:,} rows, {widths}: KernelRegressorCV R² {model.score(x[n:], y[n:]):.4f}  {seconds:.1f} s")
        if options.peers and find_spec("himalaya"):
            predicted, seconds = timed(by_himalaya, blocks, y[:n])
            print(f"  himalaya, 20 random weightings: R² {r2_score(y[n:], predicted):.4f}  {seconds:.1f} s")


def by_himalaya(blocks, y):
    """It works in float32, and with the columns themselves if they are fewer than the rows, as its guide advises."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV
    from himalaya.ridge import BandedRidgeCV

    n = len(y)
    search = {"n_iter": 20, "alphas": np.logspace(-2, 7, 19), "progress_bar": False}
    blocks = [block.astype(np.float32) for block in blocks]
    if sum(block.shape[1] for block in blocks) < n:
        model = BandedRidgeCV(groups="input", solver_params=search, random_state=0)
        return model.fit([one[:n] for one in blocks], y.astype(np.float32)).predict([one[n:] for one in blocks])
    grams = np.stack([block @ block[:n].T for block in blocks])
    model = MultipleKernelRidgeCV(kernels="precomputed", solver_params=search, random_state=0)
    return model.fit(grams[:, :n], y.astype(np.float32)).predict(grams[:, n:])


def small_problems(seeds):
    """Yield each problem's name, its rows, its targets, our kernel and scikit-learn's."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = rng.random((200, 1))
        y = np.sin(24 * np.pi * x[:, 0]) + 0.1 * rng.standard_normal(200)
        yield "12 sine waves", x, y, "auto", 1.0 * Matern(nu=2.5)
        for n in (30, 100):
            x = rng.random((n, 6))
            yield f"Hartmann-6, {n} rows", x, hartmann(x), "auto", 1.0 * Matern(np.ones(6), nu=2.5)
    # This is the kernel of scikit-learn's example, with a Matérn kernel in place of the rational quadratic one.
    kernel = 2500 * Gaussian(scale=50) + 4 * Gaussian(scale=100) * Periodic(Fixed(1), scale=1)
    kernel += 0.25 * Matern32(scale=1) + 0.01 * Gaussian(scale=0.1)
    theirs = 2500 * RBF(50) + 4 * RBF(100) * ExpSineSquared(1, 1, periodicity_bounds="fixed")
    theirs += 0.25 * Matern(1, nu=1.5) + 0.01 * RBF(0.1)
    months = table("mauna_loa_co2").astype(float)[-360:]
    yield "CO₂, 360 months", months[["year"]].to_numpy(), months.target.to_numpy(), kernel, theirs


def maxima(options):
    """Neither has an intercept, so that their likelihoods are of the same thing."""
    results = []
    for name, x, y, kernel, theirs in small_problems(range(10)):
        centred = y - y.mean()
        model, seconds = timed(GPRegressor(kernel, fit_intercept=False).fit, x, centred)
        result = {"problem": name, "log likelihood": model.log_marginal_likelihood_, "seconds": seconds}
        if options.peers:
            peer = GaussianProcessRegressor(theirs + WhiteKernel(0.1), n_restarts_optimizer=10, random_state=0)
            with warnings.catch_warnings(action="ignore"):
                _, result["scikit-learn's seconds"] = timed(peer.fit, x, centred)
            result["its log likelihood"] = peer.log_marginal_likelihood_value_
            result["share where we are lower"] = result["log likelihood"] < result["its log likelihood"] - 0.05
        results.append(result)
    print(pd.DataFrame(results).groupby("problem").mean().round(2).to_string())


PARTS = {
    "map": on_map,
    "million": million,
    "tables": tables,
    "neighbours": neighbours,
    "one-row": one_row,
    "banded": banded,
    "maxima": maxima,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--tables", nargs="*", default=list(PUBLISHED), choices=PUBLISHED)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of our fit of the map")
    parser.add_argument("--without-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    for part in set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {part!r}")
    for part in options.parts or PARTS:
        PARTS[part](options)
