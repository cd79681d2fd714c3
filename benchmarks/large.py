"""Fits with centres on large tables, beside their peers. Each fit is the first in a process of its own.

python benchmarks/large.py placement peers scale compress
python benchmarks/large.py no-settings --tables modis_temperature
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import hardware
import numpy as np
import pandas as pd
import problems
import torch
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from ridgeless import KernelClassifier, KernelRegressor, compress
from ridgeless.kernels.names import KERNELS

TABLES = ["kin40k", "modis_temperature", "britain_magnetic", "nyc_flights"]
TEST_ROWS = 20_000


def table(name):
    """Return the training and the test part, at random. The target is the last column."""
    frame = pd.read_parquet(Path(os.environ["RIDGELESS_DATA"]) / "large" / f"{name}.parquet").sample(
        frac=1, random_state=0
    )
    count = min(TEST_ROWS, len(frame) // 10)
    return frame[count:], frame[:count]


def arrays(name, rows=300_000):
    """Return the standardised numeric columns and the centred target, in float32, for both parts."""
    train, test = (part.select_dtypes("number").to_numpy(np.float32)[:rows] for part in table(name))
    mean, scale = train.mean(0), np.r_[train.std(0)[:-1], np.float32(1)]
    train, test = (train - mean) / scale, (test - mean) / scale
    return [np.ascontiguousarray(part) for part in (train[:, :-1], train[:, -1], test[:, :-1], test[:, -1])]


def rmse(predicted, y):
    return float(np.sqrt(np.mean((np.ravel(predicted) - y) ** 2)))


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(function, *arguments).result(), flush=True)


def pivoted_rows(x, kernel, bandwidth, count, rng):
    """Choose rows of a sample by randomly pivoted Cholesky (Chen et al., arXiv:2207.06503), in blocks of 100."""
    sample = x[rng.permutation(len(x))[: 10 * count]]
    z = torch.from_numpy(sample).double() / bandwidth
    factor, left, chosen = z.new_zeros(len(z), 0), np.ones(len(z)), []
    while len(chosen) < count:
        pivots = rng.choice(len(z), min(100, count - len(chosen)), replace=False, p=left / left.sum())
        block = KERNELS[kernel](z, z[pivots]) - factor @ factor[pivots].T
        root = torch.linalg.cholesky(block[pivots] + 1e-9 * torch.eye(len(pivots)))
        new = torch.linalg.solve_triangular(root, block.T, upper=False).T
        factor, left = torch.cat([factor, new], 1), (left - new.square().sum(1).numpy()).clip(min=1e-14)
        chosen += pivots.tolist()
    return sample[chosen]


def placement(options):
    """Test error against time, with the placing included, for three ways to place the centres."""
    cases = [("kin40k", "gaussian", 1.5), ("britain_magnetic", "laplace", 0.3), ("nyc_flights", "gaussian", 2)]
    for name, kernel, bandwidth in cases:
        x, y, x_test, y_test = arrays(name, 100_000)
        for way, counts in {"uniform": (1000, 1400, 2000), "k-means": (1000, 2000), "pivoted": (1000, 2000)}.items():
            for count in counts:
                rng, started = np.random.default_rng(0), time.perf_counter()
                centres = count if way == "k-means" else x[rng.permutation(len(x))[:count]]
                centres = pivoted_rows(x, kernel, bandwidth, count, rng) if way == "pivoted" else centres
                model = KernelRegressor(kernel, bandwidth=bandwidth, ridge=0.1, centers=centres, tol=1e-2).fit(x, y)
                seconds, error = time.perf_counter() - started, rmse(model.predict(x_test), y_test)
                print(f"placement  {name:<18}{way:<9}{count}  {seconds:5.1f} s  rmse {error:.4g}", flush=True)


def one_peer(data, method):
    if data == "flights":
        x, y, x_test, y_test = arrays("nyc_flights")
    else:
        x, y, x_test, y_test = map(np.squeeze, (*problems.normal(300_000, 12, 0), *problems.normal(TEST_ROWS, 12, 1)))
    centres = x[np.random.default_rng(0).permutation(len(x))[:4000]]
    if method == "scikit-learn":
        model = make_pipeline(Nystroem(gamma=1 / 8, n_components=4000, random_state=0), Ridge(0.1, copy_X=False))
    elif method == "falkon":
        import falkon

        kernel, settings = falkon.kernels.GaussianKernel(2.0), falkon.FalkonOptions(use_cpu=True, keops_active="no")
        model = falkon.Falkon(kernel, 0.1 / len(x), 4000, maxiter=20, seed=0, options=settings)
        x, y, x_test = map(torch.from_numpy, (x, y[:, None], x_test))
    else:
        model = KernelRegressor("gaussian", bandwidth=2, ridge=0.1, centers=centres, tol=method)
    _, seconds = timed(model.fit, x, y)
    peak, error = hardware.peak_bytes("cpu") / 1e9, rmse(np.asarray(model.predict(x_test)), y_test)
    name = method if isinstance(method, str) else f"ridgeless, tol {method:g}, {model.n_iter_} passes"
    return f"peers  {data:<10}{name:<36}{seconds:6.1f} s  {peak:.1f} GB  rmse {error:.4g}"


def peers(options):
    """300,000 flights or normal rows of 12 columns, and 4,000 uniform centres. Falkon runs if it can be imported."""
    for data in ("flights", "normal"):
        for method in [1e-2, 1e-4, "scikit-learn", *["falkon"] * bool(find_spec("falkon"))]:
            apart(one_peer, data, method)


def one_size(folder, rows):
    x, y = (np.load(Path(folder) / f"{name}.npy", mmap_mode="r")[:rows] for name in "xy")
    model, seconds = timed(KernelRegressor(ridge=0.1, centers=2000).fit, x, y)
    peak, (x_test, y_test) = hardware.peak_bytes("cpu") / 1e9, problems.normal(5000, 8, seed=1)
    error = rmse(model.predict(x_test), y_test[:, 0])
    return f"scale  {rows:>10,} rows  {seconds:6.1f} s  {peak:.2f} GB  {model.n_iter_} passes  rmse {error:.4f}"


def scale(options):
    """Mapped normal rows of 8 columns, 2,000 centres, and otherwise the defaults."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in zip("xy", problems.normal(10**7, 8, seed=0), strict=True):
            np.save(Path(folder) / name, array.squeeze())
        for rows in (10**6, 10**7):
            apart(one_size, folder, rows)


def compress_digits(options):
    digits = problems.load("mnist", 60_000)
    model = KernelClassifier(bandwidth=10, tol=1e-3).fit(digits.x, digits.y.argmax(1))
    small, seconds = timed(compress, model, 2000)
    print(f"compress  {seconds:.0f} s  {small.compression_}")
    for one in (model, small):
        labels, seconds = timed(one.predict, digits.x_test)
        error = np.mean(labels != digits.y_test)
        print(f"compress  {one.n_centers_:>6,} centres  {seconds:5.2f} s  test error {error:.2%}")


def fit_command(train, test, *flags):
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(first := f"{folder}/train.parquet", index=False)
        test.to_parquet(second := f"{folder}/test.parquet", index=False)
        command = [sys.executable, "-m", "ridgeless", "fit", first, "-t", train.columns[-1], "--test", second, "--json"]
        output, seconds = timed(subprocess.check_output, [*command, *flags])
    return json.loads(output), seconds


def no_settings(options):
    """`ridgeless fit` with a target alone, one tuned exact machine on a sample, and CatBoost if it can be imported."""
    for name in options.tables:
        train, test = table(name)
        for label, rows, flags in [
            ("no settings", len(train), []),
            ("exact sample", options.sample, ["--kernel", "laplace"]),
        ]:
            if rows < len(train) or not flags:
                result, seconds = fit_command(train[:rows], test, *flags)
                kind = {key: result[key] for key in ("exact", "n_centers", "n_cells") if key in result}
                print(f"{name:<18}{label:<14}{seconds:5.0f} s  rmse {result['test_rmse']:.4g}  {kind}", flush=True)
        if find_spec("catboost"):
            from catboost import CatBoostRegressor

            words = list(train.select_dtypes(exclude="number"))
            x, x_test = (part.iloc[:, :-1].astype(dict.fromkeys(words, str)) for part in (train, test))
            model = CatBoostRegressor(cat_features=words, verbose=False, allow_writing_files=False)
            _, seconds = timed(model.fit, x, train.iloc[:, -1])
            print(
                f"{name:<18}{'CatBoost':<14}{seconds:5.0f} s  rmse {rmse(model.predict(x_test), test.iloc[:, -1]):.4g}"
            )


BENCHMARKS = {
    "placement": placement,
    "peers": peers,
    "scale": scale,
    "compress": compress_digits,
    "no-settings": no_settings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--sample", type=int, default=40_000, help="rows in the exact fit beside no-settings")
    options = parser.parse_args()
    for benchmark in options.benchmarks:
        BENCHMARKS[benchmark](options)
