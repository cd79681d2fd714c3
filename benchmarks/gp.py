"""Learn a trend plus seasons on the monthly CO₂ of Mauna Loa, beside scikit-learn, from the same kernel.

python benchmarks/gp.py
"""

import os
import time
from pathlib import Path

import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, WhiteKernel

from ridgeless import GPRegressor
from ridgeless.kernels import Gaussian, Matern32, Periodic

# This is the kernel of scikit-learn's example, with a Matérn kernel in place of the rational quadratic one.
OURS = 2500 * Gaussian(scale=50) + 4 * Gaussian(scale=100) * Periodic(1, scale=1)
OURS += 0.25 * Matern32(scale=1) + 0.01 * Gaussian(scale=0.1)
THEIRS = 2500 * RBF(50) + 4 * RBF(100) * ExpSineSquared(1, 1, periodicity_bounds="fixed")
THEIRS += 0.25 * Matern(1, nu=1.5) + 0.01 * RBF(0.1) + WhiteKernel(0.01)

if __name__ == "__main__":
    table = pd.read_parquet(Path(os.environ["RIDGELESS_DATA"]) / "large/mauna_loa_co2.parquet").astype(float)
    x, y = table[["year"]].to_numpy(), (table.target - table.target.mean()).to_numpy()
    for model in (GPRegressor(OURS, noise=0.01, n_restarts=0, fit_intercept=False), GaussianProcessRegressor(THEIRS)):
        wall, cpu = time.perf_counter(), time.process_time()
        model.fit(x, y)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        found = model.log_marginal_likelihood_ if isinstance(model, GPRegressor) else model.log_marginal_likelihood()
        print(f"{type(model).__name__:<26}log likelihood {found:.3f}  {wall:.1f} s  CPU {cpu:.1f} s\n  {model.kernel_}")
