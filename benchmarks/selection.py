"""The search against GridSearchCV, feature learning on useless columns, and KernelRidge against scikit-learn's.

python benchmarks/selection.py search features kernel-ridge
"""

import argparse
import time

import numpy as np
from sklearn import kernel_ridge
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV

from ridgeless import KernelRegressorCV, KernelRidge


def timed(work, *arguments):
    time.sleep(0.5)  # until the last library's threads stop spinning
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def mse(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


def search(rows=5000):
    """The same 5 bandwidths and 20 ridges for the Gaussian kernel, on Friedman's first problem."""
    x, y = make_friedman1(rows + 10_000, 10, noise=1, random_state=0)
    y -= y[:rows].mean()  # scikit-learn's class has no intercept
    bandwidths, ridges = np.geomspace(0.5, 8, 5), np.logspace(-7, 1, 20)
    grid = {"gamma": 0.5 / bandwidths**2, "alpha": ridges}
    for name, model in {
        "ridgeless": KernelRegressorCV("gaussian", bandwidths=bandwidths, ridges=ridges),
        "GridSearchCV": GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), grid),
    }.items():
        _, seconds = timed(model.fit, x[:rows], y[:rows])
        print(f"search  {name:<13}{seconds:7.1f} s  test mse {mse(model, x[rows:], y[rows:]):.4f}", flush=True)


def features(rows=5000):
    """Ten useful columns among 100, at random places, with noise of variance 0.01."""
    rng = np.random.default_rng(0)
    x, useful = rng.standard_normal((rows + 5000, 100)), rng.permutation(100)[:10]
    u = x[:, useful].T
    y = np.sin(u[:4]).sum(0) + u[4] * u[5] + u[6] ** 2 / 2 + np.abs(u[7]) + np.tanh(2 * u[8]) * u[9]
    y += 0.1 * rng.standard_normal(len(y))
    for learn in (False, True):
        model, seconds = timed(KernelRegressorCV(learn_features=learn).fit, x[:rows], y[:rows])
        print(f"features  learned={learn!s:<6}{seconds:7.1f} s  test mse {mse(model, x[rows:], y[rows:]):.4f}")
    found = np.isin(np.argsort(model.feature_importances_)[-10:], useful).sum()
    print(f"features  {found} of the 10 most important columns are useful", flush=True)


def drop_in(sizes=(2000, 4000, 8000)):
    """Fit, then predict 1,000 rows, in float64 with 20 columns. The best of three."""
    for rows in sizes:
        x, y = make_friedman1(rows + 1000, 20, noise=1, random_state=0)

        def run(model, x=x, y=y):
            return model.fit(x[1000:], y[1000:]).predict(x[:1000])

        for kernel in ("rbf", "laplacian", "linear", "poly"):
            runs = [timed(run, kind(0.1, kernel=kernel)) for kind in (KernelRidge, kernel_ridge.KernelRidge) * 3]
            ours, theirs = (min(seconds for _, seconds in runs[side::2]) for side in range(2))
            gap = np.abs(runs[0][0] - runs[1][0]).max()
            print(f"kernel-ridge  {rows} {kernel:<10}{ours:6.2f} s against {theirs:.2f} s, {gap:.0e} apart", flush=True)


BENCHMARKS = {"search": search, "features": features, "kernel-ridge": drop_in}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    for name in parser.parse_args().benchmarks:
        BENCHMARKS[name]()
