"""Measure one case, given as JSON, and print the result as JSON. `run.py` starts this once for each."""

import json
import platform
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import torch
from methods import METHODS, profile_

from ridgeless.cli.data import open_data
from ridgeless.linalg.matmul import matmul

# Rows on which every method's residual is computed, in float64 and by this file's own code.
CHECKED_ROWS = 5000


def measure(data, rows, kernel, bandwidth, tol, method, device):
    data, method = open_data(data), METHODS[method]
    # Repeated rows would make K singular for the peers.
    kept = np.sort(np.unique([hash(row.tobytes()) for row in data.x_train[:rows]], return_index=True)[1])
    x = data.x_train[:rows] if len(kept) == len(data.x_train[:rows]) else data.x_train[kept]
    x = x.astype(np.float32, copy=False)
    classes, labels = np.unique(data.y_train[kept], return_inverse=True)
    y = np.eye(len(classes), dtype=np.float32)[labels]
    n, d = x.shape

    device = device if method.on_gpu else "cpu"
    free = psutil.virtual_memory().available if device == "cpu" else torch.cuda.mem_get_info(device)[0]
    if (needed := 4 * method.matrices * n * n) > free:
        return {"rows": n, "status": f"needs {needed / 1e9:.0f} GB"}

    warm_up = n if device != "cpu" else 500
    method.solve(x[:warm_up], y[:warm_up], kernel, bandwidth, tol, device)
    rate = best_rate(d, device)
    started = time.perf_counter()
    coef, passes = method.solve(x, y, kernel, bandwidth, tol, device)
    seconds = time.perf_counter() - started
    peak = peak_bytes(device)
    rate = max(rate, best_rate(d, device))

    checked = np.random.default_rng(0).permutation(n)[:CHECKED_ROWS]
    misfit = scores(x[checked], x, coef, kernel, bandwidth, device) - y[checked]
    residual = np.sqrt((misfit**2).mean(0) / (y**2).mean(0)).max()
    predicted = classes[scores(data.x_test, x, coef, kernel, bandwidth, device).argmax(1)]
    return {
        "rows": n,
        "features": d,
        "device": device,
        "status": "ok" if residual <= tol else "missed tol",
        "seconds": round(seconds, 3),
        "floors": round(seconds * rate / (n * n * d), 2),
        "peak_gb": round(peak / 1e9, 2),
        "residual": float(f"{residual:.2g}"),
        "test_error": round(float(np.mean(predicted != data.y_test)), 4),
        "passes": passes,
        "gflops": round(rate / 1e9),
        "hardware": hardware(device),
        "versions": " ".join(f"{name}={version(name)}" for name in ("ridgeless", "torch", "scikit-learn")),
    }


def scores(queries, x, coef, kernel, bandwidth, device):
    queries, x, coef = (torch.from_numpy(array).to(device, torch.float64) for array in (queries, x, coef))
    parts = [profile_(torch.cdist(part, x).div_(bandwidth), kernel) @ coef for part in queries.split(1000)]
    return torch.cat(parts).cpu().numpy()


def best_rate(d, device):
    """Operations a second in the quickest single float32 product, over sizes and libraries."""
    best = 0
    for size in (1024, 2048) if device == "cpu" else (8192,):
        a, b = torch.randn(2, size, d, device=device)
        products = [torch.mm, matmul] + [lambda a, b: a.numpy() @ b.numpy()] * (device == "cpu")
        for multiply in products:
            for _ in range(8):
                started = time.perf_counter()
                float(multiply(a, b.T)[0, 0])  # reading an entry waits for a GPU
                best = max(best, 2 * size * size * d / (time.perf_counter() - started))
    time.sleep(0.5)  # until NumPy's threads stop spinning
    return best


def peak_bytes(device):
    """Of the whole process, data and libraries included; on a GPU, of torch's allocations."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def hardware(device):
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
