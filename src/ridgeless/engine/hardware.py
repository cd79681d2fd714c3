"""What the computer offers: its devices, their nominal speeds, the free memory, and a container's limits."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import torch

from ridgeless.engine.linalg.jit import HAS_AVX512
from ridgeless.errors import InputError, warn

# Where cgroups 2 and 1 keep a group's limit on memory, its use, and the reclaimable part of that use.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
# cgroups 1 write a number near 2⁶³ for no limit.
_NO_LIMIT_ABOVE = 2**62
# Where they keep its quota of processor time, followed by the period that the quota is for.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
# The CPU's allocator, the driver, cuBLAS and cuSOLVER each raise a plain RuntimeError when memory runs out.
_NO_MEMORY = re.compile(r"DefaultCPUAllocator|out of memory|_ALLOC_FAILED|cublasCreate|cusolverDnCreate")
_CAPABILITIES_WITH_FAST_FLOAT64 = {(7, 0), (8, 0), (9, 0), (10, 0)}


@dataclass(frozen=True)
class Hardware:
    """Speeds are nominal, not measured, so that the same problem always gets the same plan."""

    largest_tile: int
    flops: float  # This is the rate of float32 matrix products.
    float64_slowdown: float
    bandwidth: float  # This is the rate, in bytes a second, at which a product reads a stored tile.
    call_seconds: float  # This is the fixed cost of one operation on a tile.
    touch_rate: float = math.inf  # This is the rate, in bytes a second, at which the system hands out new memory.

    @classmethod
    def of(cls, device: torch.device) -> "Hardware":
        if device.type == "cuda":
            data_centre = torch.cuda.get_device_capability(device) in _CAPABILITIES_WITH_FAST_FLOAT64
            slowdown = 1 if data_centre else 32
            return cls(largest_tile=4096, flops=3e13, float64_slowdown=slowdown, bandwidth=1e12, call_seconds=2e-5)
        cores = usable_threads()
        flops_per_core = 9e10 if HAS_AVX512 else 6e10
        bandwidth_per_core = 5e9 if HAS_AVX512 else 3e9
        return cls(
            largest_tile=1024,
            flops=flops_per_core * cores,
            float64_slowdown=3 if HAS_AVX512 else 2.2,
            bandwidth=bandwidth_per_core * min(cores, 8),
            call_seconds=3e-5,
            touch_rate=1e9 * min(cores, 8),
        )


def resolve_device(name: object, fall_back: bool = False) -> torch.device:
    """Turn the `device` parameter into a device. With `fall_back`, a missing GPU means "auto" and not an error."""
    if name == "auto":
        has_gpu = torch.cuda.is_available() and gpu_works(torch.device("cuda", torch.cuda.current_device()))
        name = "cuda" if has_gpu else "cpu"
    device = None
    if isinstance(name, str | torch.device):
        with suppress(RuntimeError):
            device = torch.device(name)
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or a GPU such as 'cuda:1'; got {name!r}.")
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count()
    if (device.index or 0) < count:
        # With no index, a worker thread would take the first GPU and not the one that its process chose.
        return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
    if fall_back:
        return resolve_device("auto")
    raise InputError(
        f"device '{device}' is not available: torch sees {count} CUDA device(s). Use device 'cpu' or "
        "'auto', or check the driver and that torch is a CUDA build."
    )


@cache
def gpu_works(device: torch.device) -> bool:
    """Try a product. `is_available` is also true of a GPU that is full, or for which this torch has no code."""
    try:
        ones = torch.ones(8, 8, device=device)
        return bool((ones @ ones).sum() == 512)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        warn(f"The GPU cannot be used, so the CPU is. torch says: {cause}")
        return False


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *cgroup_headrooms()])


def usable_threads() -> int:
    """Count torch's threads, up to a container's quota. Any more would wait for each other while it is throttled."""
    return min([torch.get_num_threads(), *cgroup_cores()])


def cgroup_headrooms(root: Path = Path("/")) -> list[int]:
    """List the bytes left under each limit on this process: a container's or a batch job's, unseen by psutil."""
    headrooms = []
    for folder, (limit, usage, reclaimable) in _limiting_cgroups(root):
        with suppress(OSError, ValueError):  # The limit has been lifted since.
            allowed = int((folder / limit).read_text())
            lines = (folder / "memory.stat").read_text().splitlines()
            stats = dict(line.split() for line in lines)
            used = int((folder / usage).read_text()) - int(stats.get(reclaimable, 0))
            headrooms.append(max(allowed - used, 0))
    return headrooms


@cache
def _limiting_cgroups(root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    """List the groups that limit this process's memory, with the names of their files."""
    groups = []
    for controller, names in _MEMORY_FILES.items():
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):  # The folder is not mounted here, or the limit is "max".
                if int((folder / names[0]).read_text()) <= _NO_LIMIT_ABOVE:
                    groups.append((folder, names))
    return groups


@cache
def cgroup_cores(root: Path = Path("/")) -> list[int]:
    """List the cores that each quota on this process is worth."""
    cores = []
    for controller, names in _QUOTA_FILES.items():
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    cores.append(math.ceil(quota / period))
    return cores


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of those above it."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controller / level
