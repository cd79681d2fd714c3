"""The compiled CPU loops, against distances and profiles from SciPy and NumPy."""

import gc
import weakref
from collections import Counter
from dataclasses import replace

import numpy as np
import own_parts
import pytest
import reference
import torch

from ridgeless import KernelRegressor
from ridgeless.engine.backends import dispatch, integer, low_dimensional
from ridgeless.engine.backends.points import Points
from ridgeless.engine.linalg import jit
from ridgeless.kernels import Laplace, RadialKernel, base
from ridgeless.kernels.names import KERNELS as BUILT_IN
from ridgeless.kernels.scaled import ScaledKernel

CPU = torch.device("cpu")
KERNELS = BUILT_IN | own_parts.KERNELS
RADIAL = [name for name in KERNELS if isinstance(KERNELS[name], RadialKernel)]
needs_x86 = pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")


@pytest.fixture(autouse=True)
def compile_for_few_rows(monkeypatch):
    monkeypatch.setattr(jit, "FEWEST_ROWS", 0)


@pytest.mark.parametrize("name", RADIAL)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_the_low_dimensional_loop_on_ragged_repeated_and_distant_rows(name, dtype, error):
    x, v, _ = reference.problem(301, 3, targets=2)
    x[7], x[8] = x[100], 1e15
    kernel = ScaledKernel(KERNELS[name], 1.5)
    points = replace(Points.of(x, kernel, CPU), dtype=dtype)
    found = low_dimensional.product(kernel, points[:77], points, torch.tensor(v, dtype=dtype), 8)
    np.testing.assert_allclose(found, own_parts.gram(name, x[:77], x, 1.5) @ v, atol=error, rtol=0)


def held(x, formula, bandwidth):
    kernel = ScaledKernel(formula, bandwidth)
    return kernel, dispatch.hold(kernel, replace(Points.of(x, kernel, CPU), dtype=torch.float32), 64)


@needs_x86
@pytest.mark.parametrize("name", RADIAL)
def test_tiles_of_pixels(name):
    x = (np.random.default_rng(0).integers(0, 256, (150, 41)) / 255).astype(np.float32)
    x[70] = x[100]
    kernel, points = held(x, KERNELS[name], 3.0)
    assert points.integers
    found = dispatch.tile(kernel, points[64:133], points[64:], 0.25) + 0.25
    np.testing.assert_allclose(found, own_parts.gram(name, x[64:133], x[64:], 3.0), atol=3e-7, rtol=0)


@pytest.mark.parametrize("outlier", [0.5**0.5, 1e-4, 4e4, 1e12])
@pytest.mark.parametrize("row", [8, 333])  # in and out of the sample that gives the grid
def test_one_value_off_the_grid_or_out_of_range_rules_it_out(outlier, row):
    x = np.random.default_rng(0).integers(0, 4, (500, 40)).astype(float)
    x[row, 5] = outlier
    kernel, points = held(x, Laplace(), 5.0)
    assert points.integers is None
    found = dispatch.tile(kernel, points[320:352], points[:32])
    np.testing.assert_allclose(found, reference.gram("laplace", x[320:352], x[:32], 5.0), atol=1e-6)


@needs_x86
def test_a_value_near_the_limit_of_16_bits_is_exact():
    x = np.random.default_rng(0).integers(0, 4, (64, 40)).astype(float)
    x[8:10, 5] = 3e4
    kernel, points = held(x, Laplace(), 5.0)
    assert points.integers
    np.testing.assert_allclose(dispatch.tile(kernel, points, points), reference.gram("laplace", x, x, 5.0), atol=3e-7)


@needs_x86
@pytest.mark.parametrize(
    ("d", "pixels", "path"), [(3, False, "low_dimensional"), (50, False, "tiled"), (784, True, "integer")]
)
@pytest.mark.parametrize("name", ["laplace", "rational", "sum"])
def test_each_width_has_its_own_path(monkeypatch, d, pixels, path, name):
    """getkeops/keops#57, scikit-learn-contrib/scikit-learn-extra#34"""
    rows = 2400 if path == "low_dimensional" else 1200  # With fewer, the blocks outweigh the few passes.
    x, y, _ = reference.problem(rows, d)
    x, entries = np.round(20 * x) if pixels else x, Counter()

    def count(label, owner, attribute, size):
        original = getattr(owner, attribute)
        monkeypatch.setattr(owner, attribute, lambda *a: entries.update({label: size(*a)}) or original(*a))

    count("low_dimensional", low_dimensional, "product", lambda _, a, b, *rest: len(a) * len(b))
    count("integer", integer.IntegerRows, "tile", lambda a, _, b, *rest: a.count * b.count)
    count("tiled", base, "squared_distances", lambda a, b: len(a) * len(b) * (a.dtype == torch.float32))
    model = KernelRegressor(
        KERNELS[name], bandwidth=x.std() * d**0.5, ridge=0.1, solver="cg", dtype="float32", tol=1e-3
    )
    model.fit(x, y)
    assert set(entries) == {path, "tiled"}  # Samples and small blocks always go through torch.
    assert entries[path] > max(rows**2 / 2, 0.7 * entries.total())
    misfit = (
        own_parts.gram(name, x, x, model.bandwidth_) @ model.dual_coef_ + 0.1 * model.dual_coef_ + model.intercept_ - y
    )
    assert model.residual_ == pytest.approx(np.linalg.norm(misfit) / np.linalg.norm(y - y.mean()), rel=1e-3)
    assert model.converged_


@needs_x86
def test_loops_for_many_widths_are_freed(monkeypatch):
    engines, compile_loop = weakref.WeakSet(), jit.Code.compile
    monkeypatch.setattr(jit.Code, "compile", lambda code: engines.add((loop := compile_loop(code)).engine) or loop)
    for d in range(32, 112, 2):
        kernel, points = held(np.random.default_rng(0).integers(0, 9, (16, d)).astype(float), Laplace(), 9.0)
        dispatch.tile(kernel, points, points)
    gc.collect()
    assert 0 < len(engines) <= jit.KEPT_LOOPS + 1 < 40
