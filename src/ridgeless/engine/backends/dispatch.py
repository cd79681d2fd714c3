"""Choose the path that suits the kernel, the rows and the device."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import torch
from torch import Tensor

from ridgeless.engine.backends import low_dimensional, tiled
from ridgeless.engine.backends.integer import IntegerRows
from ridgeless.engine.backends.points import Points
from ridgeless.engine.hardware import is_out_of_memory
from ridgeless.engine.linalg import jit
from ridgeless.kernels.scaled import ScaledKernel
from ridgeless.kernels.tracing import Program

# This module imports Triton, so it is loaded only on a GPU.
_FUSED = "ridgeless.engine.backends.fused"
# This says for each program and GPU whether the fused product may be used.
_trusted: dict[tuple[Program | None, torch.device], bool] = {}


def product(kernel: ScaledKernel, x: Points, z: Points, v: Tensor, tile: int) -> Tensor:
    """Return K(x, z) @ v in float64, computed in the points' precision."""
    arguments = kernel, x, z, v.to(x.dtype), tile
    if fuses_on_cpu(kernel, x, max(len(x), len(z)), v.shape[1]):
        return low_dimensional.product(*arguments)
    if x.dtype == torch.float32 and fuses_on_gpu(kernel, x):
        with _unless_it_fails(kernel, x.device):
            return import_module(_FUSED).product(*arguments)
    return tiled.product(*arguments)


def fuses_on_cpu(kernel: ScaledKernel, points: Points, rows: int, columns: int) -> bool:
    """Say whether a product keeps K's entries in the CPU's registers."""
    return not points.stays_sparse and low_dimensional.suits(kernel, rows, points.width, columns, points.device)


def fuses_on_gpu(kernel: ScaledKernel, points: Points) -> bool:
    """Say whether a float32 product keeps K's entries in the GPU's registers. The first call tests that."""
    device = points.device
    if device.type != "cuda" or points.stays_sparse or not kernel.program:
        return False
    if (kernel.program, device) not in _trusted:
        _trusted[kernel.program, device] = torch.cuda.get_device_capability(device) >= (8, 0) and fused_works(
            kernel, device
        )
    return _trusted[kernel.program, device]


def hold(kernel: ScaledKernel, points: Points, tile: int) -> Points:
    """Convert the points once, into the form from which tiles come quickest."""
    scale = kernel.common_scale()
    source = points.source
    plain = points.device.type == "cpu" and points.dtype == torch.float32 and len(points) >= jit.FEWEST_ROWS
    if plain and scale and isinstance(source, Tensor) and kernel.program:
        points = replace(points, integers=IntegerRows.of(source, points.index, scale, tile))
    return points.held(kernel, tile)


def tile(kernel: ScaledKernel, x: Points, z: Points, offset: float = 0.0, out: Tensor | None = None) -> Tensor:
    """Return K(x, z) − offset, in `out` if it is given."""
    if x.integers and z.integers and kernel.program:
        out = torch.empty(len(x), len(z), dtype=x.dtype, device=x.device) if out is None else out
        return x.integers.tile(kernel.program, z.integers, offset, out)
    block = kernel.tile(x.load(kernel), z.load(kernel))
    return block if out is None and not offset else torch.sub(block, offset, out=block if out is None else out)


def fused_works(kernel: ScaledKernel, device: torch.device) -> bool:
    """Try the fused GPU product on single entries of K, against float64.

    The rows share a long common part, so that their inner products are large and a drifting sum shows. Some repeat.
    """
    noise = torch.arange(192 * 784, dtype=torch.float64, device=device).square().sin().view(192, 784)
    rows = (2 + noise).div(28).float()
    single, double = (Points(rows.to(dtype), None, dtype, device) for dtype in (torch.float32, torch.float64))
    picks = torch.eye(80, 16, dtype=torch.float32, device=device)
    with _unless_it_fails(kernel, device):
        found = import_module(_FUSED).product(kernel, single[:130], single[112:], picks, 128)
        expected = tiled.product(kernel, double[:130], double[112:], picks.double(), 128)
        plain = tiled.product(kernel, single[:130], single[112:], picks, 128)
        error = (found - expected).abs().max()
        allowed = 2 * (plain - expected).abs().max()
        if not error <= max(allowed, 2e-6 * expected.abs().max()):
            raise ArithmeticError(f"an entry of K is off by {float(error):.1e}")
        return True
    return False


@contextmanager
def _unless_it_fails(kernel: ScaledKernel, device: torch.device) -> Iterator[None]:
    """Triton is missing on some platforms, and on others needs a C compiler for its launcher."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        _trusted[kernel.program, device] = False
        warnings.warn(f"The fused GPU product is unusable, so tiled torch runs instead: {error}", stacklevel=2)
