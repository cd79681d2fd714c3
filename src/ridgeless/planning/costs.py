"""The bytes and the seconds that a layout needs. Bytes are upper bounds; seconds only rank the layouts."""

import math

import torch

from ridgeless.kernels import Matern32
from ridgeless.linalg.tiles import triangle_entries
from ridgeless.planning.machine import Machine
from ridgeless.planning.plan import Layout, Shape
from ridgeless.preconditioners.ordering import SKETCH_COLUMNS
from ridgeless.solvers import CG, EigenPro
from ridgeless.solvers.cg import is_rough

# float64 arrays of the targets' shape that are alive at once: iterates, residuals and directions.
_VECTORS = 26
# The profile and the norms of one entry of K take about as long as this many operations of a product.
_ENTRY_FLOPS = 150


def scratch_bytes(tile: int, features: int, device: torch.device) -> int:
    """A kernel's temporaries for one float64 tile, and the rows that it is made from."""
    row_tiles = 40 if device.type == "cuda" else 8  # a fused launch covers many tiles
    return 8 * tile * (10 * tile + row_tiles * features)


def column_bytes(rows: int) -> int:
    """For each right-hand side."""
    return 8 * _VECTORS * rows


def memory(shape: Shape, layout: Layout, device: torch.device) -> int:
    n, tile = shape.rows, min(layout.tile, shape.rows)
    entries = triangle_entries(n, tile, layout.stored) + layout.hold_points * n * shape.features
    doubles = n * (_VECTORS * shape.columns + 8)
    match layout.solver:
        case CG(landmarks=int(m)):
            entries += triangle_entries(m, tile, m) + n * max(tile, 6 * SKETCH_COLUMNS)
            doubles += 6 * shape.columns**2
        case EigenPro() as solver:
            s, q = solver.sizes(n)
            doubles += (2 * n + 10 * s) * (q + 1)
        case _:
            entries += triangle_entries(n, tile, n)
    return layout.dtype.itemsize * entries + 8 * doubles + scratch_bytes(max(tile, 2), shape.features, device)


def seconds(shape: Shape, layout: Layout, machine: Machine) -> float:
    n, rate = shape.rows, _rate(layout.dtype, machine)
    build = _build_seconds(shape, layout, machine, layout.dtype)
    exact_pass = _build_seconds(shape, layout, machine, torch.float64)
    # Each float64 residual lets a float32 solve gain about four digits.
    refinements = math.ceil(_decades(shape) / 4) - 1 if layout.dtype == torch.float32 else 0
    total = refinements * exact_pass + layout.stored_share(n) * build
    match layout.solver:
        case CG(landmarks=int(m), sweep=sweep):
            total += n * (1.5 * m * m + 4 * m * layout.tile + layout.tile**2) / rate
            passes = _passes(shape) * (1 if sweep else 1.7) + 1
        case EigenPro():
            passes = 3 * _passes(shape)
        case _:
            calls = (n / layout.tile) ** 3 / 3
            work = n * n * (n / 3 + 2 * layout.tile + 4 * shape.columns)
            return total + build + exact_pass + work / rate + calls * machine.call_seconds
    return total + passes * pass_seconds(shape, layout, machine)


def pass_seconds(shape: Shape, layout: Layout, machine: Machine) -> float:
    n = shape.rows
    build = _build_seconds(shape, layout, machine, layout.dtype)
    use = max(layout.dtype.itemsize / machine.bandwidth, 2 * shape.columns / _rate(layout.dtype, machine))
    total = n * n * use + (n / layout.tile) ** 2 * machine.call_seconds
    # Only the tiled product on a whole square uses K's symmetry.
    symmetric = isinstance(layout.solver, CG) and not layout.solver.sweep and machine.device.type == "cpu"
    return total + (1 - layout.stored_share(n)) * build * (1 if symmetric else 2)


def _passes(shape: Shape) -> float:
    """Sweeps to the tolerance. A wrong guess is put right when a slow solver hands over."""
    if is_rough(shape.kernel):
        return 3.3 * _decades(shape)
    nearly_singular = shape.interpolates and shape.features <= 10
    return (100 if nearly_singular else 5 if isinstance(shape.kernel, Matern32) else 7) * _decades(shape)


def _decades(shape: Shape) -> float:
    return min(max(-math.log10(shape.tol), 1), 16)


def _rate(dtype: torch.dtype, machine: Machine) -> float:
    return machine.flops / (machine.float64_slowdown if dtype == torch.float64 else 1)


def _build_seconds(shape: Shape, layout: Layout, machine: Machine, dtype: torch.dtype) -> float:
    """To compute one triangle of K."""
    work = shape.rows**2 * (shape.features + _ENTRY_FLOPS / 2)
    return work / _rate(dtype, machine) + 5 * (shape.rows / layout.tile) ** 2 * machine.call_seconds
