"""What the machine is, how fast it multiplies, and how much of its memory is in use."""

import ctypes
import platform
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ridgeless.engine.hardware import cgroup_headrooms
from ridgeless.kernels.matmul import matmul


def describe(device):
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    name = _field("/proc/cpuinfo", "model name") or platform.processor()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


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


def free_bytes(device):
    if device != "cpu":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *cgroup_headrooms()])


def reset_peak(device):
    """Forget the peak of loading the data, where the system allows it, and return the bytes now in use."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        return torch.cuda.memory_allocated(device)
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Otherwise a fit could hide in pages that the process has freed.
        Path("/proc/self/clear_refs").write_text("5")
    return psutil.Process().memory_info().rss


def peak_bytes(device):
    """Of the whole process, data and libraries included; on a GPU, of torch's allocations."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated(device)
    # On Linux, ru_maxrss starts at the parent's and cannot be reset.
    if peak := _field("/proc/self/status", "VmHWM"):
        return 1024 * int(peak.split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _field(path, name):
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
