"""A streamed fit by one process against the same fit by two, with one thread each, over gloo on loopback.

python benchmarks/processes.py --data mnist --rows 20000
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import problems
import torch.distributed
import torch.multiprocessing
import truth
from case import Case
from methods import estimator
from run import RESULTS, append

from ridgeless.engine import planner

ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def work(rank, count, case, folder):
    problem = problems.load(case.data, case.rows)
    options = {"distributed": True} if count > 1 else {}
    if count > 1:
        torch.distributed.init_process_group("gloo", (folder / "group").as_uri(), rank=rank, world_size=count)
        torch.distributed.barrier()
    started = time.perf_counter()
    # No budget streams for every count: two processes would store what one cannot, and flatter the speed-up.
    with patch.object(planner, "FILL", 0):
        model = estimator(case, solver="cg", **options).fit(problem.x, problem.y)
    seconds = time.perf_counter() - started
    if rank == 0:
        np.savez(folder / "fit", coef=model.dual_coef_, seconds=seconds, passes=model.n_iter_, K=model.plan_.storage)
    if count > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def measure(count, problem, case):
    """Return what a fit by `count` new processes measured, and its scores on the test rows."""
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, ENVIRONMENT):
        torch.multiprocessing.spawn(work, (count, case, Path(name)), nprocs=count)
        with np.load(Path(name) / "fit.npz") as file:
            fit = dict(file)
    scores = truth.scores(problem.x_test, problem.x, fit["coef"], case)
    return scores, {
        "processes": count,
        "seconds": round(float(fit["seconds"]), 3),
        "passes": int(fit["passes"]),
        "storage": str(fit["K"]),
        "residual": float(f"{truth.residual(problem.x, problem.y, fit['coef'], case)[0]:.3g}"),
        "test_error": round(problem.test_error(scores), 4),
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="mnist", help="as in run.py")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--ridge", type=float, default=0.0)
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2], help="the first is the baseline")
    parser.add_argument("--output", "-o", type=Path, default=RESULTS / "processes.jsonl")
    options = parser.parse_args(arguments)

    problem = problems.load(options.data, options.rows)
    case = Case(options.data, options.rows, bandwidth=problems.usual_bandwidth(options.data), ridge=options.ridge)
    print(f"data={case.data}  rows={len(problem.x)}")

    first = None
    for count in options.processes:
        scores, result = measure(count, problem, case)
        if first is None:
            first = scores, result["seconds"]
        else:
            result["speed_up"] = round(first[1] / result["seconds"], 2)
            # The largest change in a test prediction, beside the largest prediction.
            result["difference"] = float(f"{np.abs(scores - first[0]).max() / np.abs(first[0]).max():.2g}")
        print("  ".join(f"{name}={value}" for name, value in result.items()), flush=True)
        append(asdict(case) | result, options.output)


if __name__ == "__main__":
    main()
