"""Time ridgeless and the installed peers to the same residual, each in its own process, and write CSV.

python benchmarks/run.py --rows 20000 60000 --kernels laplace gaussian
"""

import argparse
import csv
import importlib.util
import json
import subprocess
import sys
from itertools import product
from pathlib import Path

from methods import METHODS

COLUMNS = [
    "data", "rows", "features", "kernel", "bandwidth", "tol", "method", "device", "status", "seconds",
    "floors", "peak_gb", "residual", "test_error", "passes", "gflops", "hardware", "versions",
]  # fmt: skip


def measure(case):
    """Run one case in a new process. A crash is a result too."""
    if importlib.util.find_spec(METHODS[case["method"]].module) is None:
        return {"status": "not installed"}
    command = [sys.executable, Path(__file__).with_name("measure.py"), json.dumps(case)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    cause = done.stderr.strip().rpartition("\n")[2] if done.returncode > 0 else f"signal {-done.returncode}"
    return {"status": f"failed: {cause}"}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="mnist", help="a named data set or an .npz file, with a test part")
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 60_000])
    parser.add_argument("--kernels", nargs="+", choices=["laplace", "gaussian"], default=["laplace", "gaussian"])
    parser.add_argument("--bandwidth", type=float, default=10, help="Laplace's; the Gaussian gets half")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", "-o", type=Path, default=Path(__file__).parent / "results/fit.csv")
    options = parser.parse_args(arguments)

    options.output.parent.mkdir(parents=True, exist_ok=True)
    with options.output.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for rows, kernel, method in product(options.rows, options.kernels, options.methods):
            case = {
                "data": options.data,
                "rows": rows,
                "kernel": kernel,
                "bandwidth": options.bandwidth / (2 if kernel == "gaussian" else 1),
                "tol": options.tol,
                "method": method,
                "device": options.device,
            }
            row = case | measure(case)
            writer.writerow(row)
            shown = ["rows", "kernel", "method", *COLUMNS[COLUMNS.index("status") : -2]]
            print("  ".join(f"{name}={row[name]}" for name in shown if row.get(name) is not None), flush=True)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
