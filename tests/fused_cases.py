"""The fused product against float64. It runs in its own process: Triton reads its mode at import."""

from dataclasses import replace

import numpy as np
import own_parts
import reference
import torch

from ridgeless.engine.backends import fused
from ridgeless.engine.backends.dispatch import fused_works
from ridgeless.engine.backends.points import Points
from ridgeless.kernels.names import KERNELS
from ridgeless.kernels.scaled import ScaledKernel


def check_all(device):
    rng = np.random.default_rng(0)
    for name in reference.NAMES[:-1]:
        for d, targets in [(3, 1), (50, 19)]:
            check(name, rng.standard_normal((131, d)), rng.standard_normal((150, d)), targets, device)

    for name in own_parts.KERNELS:
        check(name, rng.standard_normal((40, 12)), rng.standard_normal((70, 12)), 2, device)

    wide = rng.standard_normal((70, 784))
    check("laplace", wide[:40], wide[40:], 2, device)
    check("laplace", wide[:40], wide[30:], 2, device, rounded=True)
    near = rng.standard_normal((70, 33))
    check("laplace", near, np.r_[near, near + 1e-4], 2, device)
    check("laplace", near[:9], near[0] + 1e-3 * rng.standard_normal((70, 33)), 2, device, centre=False)
    # Rows far outside float16's range on both sides, and more rows than one launch takes.
    uneven = rng.standard_normal((300, 12)) * 10.0 ** rng.integers(-7, 7, (300, 1))
    check("cauchy", uneven[:270], np.r_[uneven[20:], -uneven[20:]], 1, device, tile=32, centre=False)
    assert fused_works(ScaledKernel(KERNELS["laplace"]), torch.device(device))
    print("all agree")


def check_truncation():
    """Make the interpreter cut off each sum of 16 products towards zero, as tensor cores do."""
    from triton.runtime import interpreter

    def truncating(_, a, b, start, *options):
        total = start.data
        for k in range(0, a.data.shape[1], 16):
            exact = total + a.data[:, k : k + 16].astype(float) @ b.data[k : k + 16].astype(float)
            total = exact.astype(np.float32)
            total = np.where(abs(total) > abs(exact), np.nextafter(total, np.float32(0)), total)
        return interpreter.TensorHandle(total, start.dtype.scalar)

    interpreter.InterpreterBuilder.create_dot = truncating
    x = 1 + np.random.default_rng(0).random((60, 784))
    check("gaussian", x[:30], x[30:], 2, "cpu", centre=False)
    check("gaussian", x[:30], x[30:], 2, "cpu", centre=False, rounded=True)
    assert fused_works(ScaledKernel(KERNELS["laplace"]), torch.device("cpu"))
    print("all agree")


def check(name, x, z, targets, device, tile=128, centre=True, rounded=False):
    bandwidth, device = x.shape[1] ** 0.5, torch.device(device)
    v = np.random.default_rng(1).standard_normal((len(z), targets))
    kernel = ScaledKernel((KERNELS | own_parts.KERNELS)[name], bandwidth)
    z_points = replace(Points.of(z, kernel, device), dtype=torch.float32, rounded=rounded)
    z_points = replace(z_points, centre=z_points.centre * centre)
    x_points = replace(z_points, source=torch.tensor(x))
    result = fused.product(kernel, x_points, z_points, torch.tensor(v).to(device, torch.float32), tile)
    if rounded:
        x, z = (points.load(kernel).double().cpu().numpy() * bandwidth for points in (x_points, z_points))
    expected = own_parts.gram(name, x, z, bandwidth) @ v
    error = np.linalg.norm(result.cpu().numpy() - expected) / np.linalg.norm(expected)
    assert error < 3e-6, (name, x.shape, error)  # float16 inputs alone give about 1e-4
