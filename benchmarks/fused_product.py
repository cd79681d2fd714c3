"""The product K·V, as a share of the float16 matrix rate measured beside it."""

import statistics
import time
from dataclasses import replace

import hardware
import numpy as np
import problems
import torch
import truth

from ridgeless.engine.backends import dispatch
from ridgeless.engine.backends.points import Points
from ridgeless.engine.hardware import Hardware
from ridgeless.kernels import Laplace
from ridgeless.kernels.matmul import full_precision
from ridgeless.kernels.scaled import ScaledKernel


def measure(case, side=8192):
    """Only the 2·n²·d operations of X·Xᵀ count, however many the product spends on accuracy."""
    x, device, kernel = (
        problems.load(case.data, case.rows).x,
        torch.device(case.device),
        ScaledKernel(Laplace(), case.bandwidth),
    )
    n, d = x.shape
    tile = Hardware.of(device).largest_tile
    points = replace(Points.of(x, kernel, device), dtype=torch.float32).held(kernel, tile)
    v = torch.randn(n, 10, device=device)
    a, b = torch.randn(2, side, side, device=device).half()

    def product():
        return dispatch.product(kernel, points, points, v, tile)

    matrix_rate = 2 * side**3 / median_seconds(lambda: a @ b.T, case)
    with full_precision(device):
        seconds, got = median_seconds(product, case), product()[:1000].cpu().numpy()
    exact = truth.scores(x[:1000], x, v.cpu().numpy(), case)
    rate = 2 * n * n * d / seconds
    return {
        "rows": n,
        "features": d,
        "fused": device.type == "cuda" and dispatch.fused_works(kernel, points.device),
        "milliseconds": round(1000 * seconds, 2),
        "tflops": round(rate / 1e12, 1),
        "float16_tflops": round(matrix_rate / 1e12, 1),
        "share": round(rate / matrix_rate, 3),
        "error": float(f"{np.linalg.norm(got - exact) / np.linalg.norm(exact):.2g}"),
        "hardware": hardware.describe(case.device),
    }


def median_seconds(work, case):
    times = []
    for _ in range(1 + case.repeats):
        started = time.perf_counter()
        work()
        if case.device != "cpu":
            torch.cuda.synchronize(case.device)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])  # the first call compiles
