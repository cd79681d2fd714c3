"""Choose the path that suits the kernel, the rows and the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import torch
from torch import Tensor

from ridgeless.engine.backends import integer, low_dimensional, tiled
from ridgeless.engine.backends.integer import IntegerRows
from ridgeless.engine.backends.points import Points
from ridgeless.engine.hardware import is_out_of_memory
from ridgeless.engine.linalg import jit
from ridgeless.errors import warn
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.tracing import Program

# This module imports Triton, so it is loaded only on a GPU.
_FUSED = "ridgeless.engine.backends.fused"
# This says for each program and GPU whether the fused product may be used.
_trusted: dict[tuple[Program | None, torch.device], bool] = {}


def product(kernel: ScaledKernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64, computed in the points' precision."""
    v = v.to(x.dtype)
    if fuses_on_cpu(kernel, x, max(len(x), len(z)), v.shape[1]):
        return low_dimensional.product(kernel, x, z, v, tile)
    if x.dtype == torch.float32 and fuses_on_gpu(kernel, x):
        with _unless_it_fails(kernel, x.device):
            return import_module(_FUSED).product(kernel, x, z, v, tile)
    return tiled.product(kernel, x, z, v, tile)


def fuses_on_cpu(kernel: ScaledKernel, points: Points, rows: int, columns: int) -> bool:
    """Say whether a product keeps K's entries in the CPU's registers."""
    return not points.stays_sparse and low_dimensional.suits(kernel, rows, points.width, columns, points.device)


def fuses_on_gpu(kernel: ScaledKernel, points: Points) -> bool:
    """Say whether a float32 product keeps K's entries in the GPU's registers. The first call tests that."""
    device = points.device
    if device.type != "cuda" or points.stays_sparse or not kernel.program:
        return False
    key = (kernel.program, device)
    if key not in _trusted:
        _trusted[key] = torch.cuda.get_device_capability(device) >= (8, 0) and fused_works(kernel, device)
    return _trusted[key]


def hold(kernel: ScaledKernel, points: Points, tile: int, may_round: bool = False) -> Points:
    """Convert the points once, into the form from which tiles come quickest."""
    source = points.source
    if points.dtype != torch.float32 or not _suits_integers(kernel, points) or not isinstance(source, Tensor):
        return points.held(kernel, tile)
    scale = kernel.common_scale()
    integers = IntegerRows.on_grid(source, points.index, scale) if scale else None
    if integers is None and may_round:
        width = points[:1].load(kernel).shape[1]
        integers = IntegerRows.rounded(lambda rows: points[rows].load(kernel), len(points), width)
    return replace(points, integers=integers).held(kernel, tile)


def integer_costs(kernel: ScaledKernel, points: Points) -> tuple[float | None, float | None]:
    """Return the time of the held points' inner products as a share of float32's, when exact and when rounded."""
    if not (_suits_integers(kernel, points) and isinstance(points.source, Tensor)):
        return None, None
    scale = kernel.common_scale()
    exact = integer.exact_cost(points.source, scale) if scale else None
    return exact, exact or integer.rounded_cost(points.width)


def _suits_integers(kernel: ScaledKernel, points: Points) -> bool:
    return points.device.type == "cpu" and len(points) >= jit.FEWEST_ROWS and kernel.program is not None


def tile(kernel: ScaledKernel, x: Points, z: Points, offset: float = 0.0, out: Tensor | None = None) -> Tensor:
    """Return K(x, z) − offset, in `out` if it is given."""
    if x.integers and z.integers and kernel.program:
        if out is None:
            out = torch.empty(len(x), len(z), dtype=x.dtype, device=x.device)
        return x.integers.tile(kernel.program, z.integers, offset, out)
    block = kernel.tile(x.load(kernel), z.load(kernel))
    if out is not None:
        return torch.sub(block, offset, out=out)
    return block.sub_(offset) if offset else block


def fused_works(kernel: ScaledKernel, device: torch.device) -> bool:
    """Try the fused GPU product on single entries of K, against float64.

    The rows share a long common part, so that their inner products are large and a drifting sum shows. Some repeat.
    """
    noise = torch.arange(192 * 784, dtype=torch.float64, device=device).square().sin().view(192, 784)
    rows = (2 + noise).div(28).float()
    with _unless_it_fails(kernel, device):
        _check_fused(kernel, rows, rounded=False)
        _check_fused(kernel, rows.half().float(), rounded=True)
        return True
    return False


def _check_fused(kernel: ScaledKernel, rows: Tensor, rounded: bool) -> None:
    single = Points(rows, None, torch.float32, rows.device, rounded=rounded)
    double = Points(rows.double(), None, torch.float64, rows.device)
    picks = torch.eye(80, 16, dtype=torch.float32, device=rows.device)
    found = import_module(_FUSED).product(kernel, single[:130], single[112:], picks, 128)
    expected = tiled.product(kernel, double[:130], double[112:], picks.double(), 128)
    plain = tiled.product(kernel, single[:130], single[112:], picks, 128)
    error = (found - expected).abs().max()
    allowed = 2 * (plain - expected).abs().max()
    if not error <= max(allowed, 2e-6 * expected.abs().max()):
        raise ArithmeticError(f"an entry of K is off by {float(error):.1e}")


@contextmanager
def _unless_it_fails(kernel: ScaledKernel, device: torch.device) -> Iterator[None]:
    """Triton is missing on some platforms, and on others needs a C compiler for its launcher."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        _trusted[kernel.program, device] = False
        warn(f"The fused GPU product is unusable, so tiled torch runs instead: {error}")
