"""Set the seconds that `plan` foretells beside those that the fit takes.

python benchmarks/plans.py
"""

import argparse
import time

import problems

from ridgeless import KernelRegressor, KernelRegressorCV

# Each case is the data, the rows, and the estimator.
CASES = {
    "direct": ("mnist", 4000, KernelRegressor()),
    "stored": ("mnist", 20_000, KernelRegressor(tol=1e-3)),
    "tight": ("rotated", 12_000, KernelRegressor("gaussian", ridge=0.01, tol=1e-6)),
    "streamed": ("rotated", 12_000, KernelRegressor(tol=1e-3, memory="250MB")),
    "few columns": ("normal6", 30_000, KernelRegressor(ridge=0.1)),
    "smooth, few columns": ("normal9", 20_000, KernelRegressor("gaussian", ridge=0.1)),
    "centres": ("normal9", 100_000, KernelRegressor(ridge=0.1, centers=2000)),
    "centres, images": ("mnist", 20_000, KernelRegressor(ridge=0.1, centers=1000)),
    "tuned, small": ("normal9", 1000, KernelRegressorCV()),
    "tuned": ("normal9", 8000, KernelRegressorCV()),
    "tuned, images": ("mnist", 5000, KernelRegressorCV()),
    "tuned, features": ("normal9", 2000, KernelRegressorCV(learn_features=True)),
    "tuned, centres": ("normal6", 50_000, KernelRegressorCV(centers=1000)),
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    for name in parser.parse_args(arguments).cases:
        data, rows, model = CASES[name]
        problem = problems.load(data, rows)
        planned = model.plan(problem.x, problem.y).seconds
        started = time.perf_counter()
        model.fit(problem.x, problem.y)
        seconds = time.perf_counter() - started
        print(f"{name:<22}planned {planned:6.1f} s  took {seconds:6.1f} s  ratio {seconds / planned:.2f}", flush=True)


if __name__ == "__main__":
    main()
