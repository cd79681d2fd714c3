"""Rows as whole numbers and K in fixed point, against float64."""

from dataclasses import replace

import numpy as np
import pytest
import reference
import torch
from llvmlite import binding, ir

from ridgeless import KernelRegressor
from ridgeless.engine import planner
from ridgeless.engine.backends import dispatch, integer
from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.linalg import dots, jit
from ridgeless.engine.linalg.tile_products import PlacedTile, add_products
from ridgeless.engine.linalg.tiles import allocate_fixed_triangle
from ridgeless.engine.operators import rounding
from ridgeless.engine.operators.costs import Shape
from ridgeless.engine.solvers import system
from ridgeless.kernels import Laplace
from ridgeless.kernels.scaled import ScaledKernel

CPU = torch.device("cpu")
X86 = "x86_64-unknown-linux-gnu"
PROCESSORS = {
    "avx2": jit.Processor(X86, "haswell", "+avx2,+fma"),
    "avx512": jit.Processor(X86, "skylake-avx512", "+avx2,+avx512f,+avx512bw"),
    "avx512 vnni": jit.Processor(X86, "cascadelake", "+avx2,+avx512f,+avx512bw,+avx512vnni"),
    "avx vnni": jit.Processor(X86, "alderlake", "+avx2,+avxvnni"),
    "arm": jit.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod"),
}
INSTRUCTIONS = [
    ("avx2", 16, "vpmaddwd"),
    ("avx512", 16, "vpmaddwd"),
    ("avx512 vnni", 16, "vpdpwssd"),
    ("avx512 vnni", 8, "vpdpbusd"),
    ("avx vnni", 16, "vpdpwssd"),
    ("avx vnni", 8, "vpdpbusd"),
    ("arm", 16, "smlal"),
    ("arm", 8, "udot"),
]


@pytest.fixture
def compile_for_few_rows(monkeypatch):
    monkeypatch.setattr(jit, "FEWEST_ROWS", 0)


@pytest.mark.parametrize(("name", "bits", "instruction"), INSTRUCTIONS)
def test_each_processor_gets_its_own_instruction(name, bits, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    dot = dots.dots_of(PROCESSORS[name])[bits]
    code = integer.write_loop(ScaledKernel(Laplace()).program, 40, dot)
    module, machine = code.optimised(PROCESSORS[name])
    assert instruction in machine.emit_assembly(module)


def spelled_out(sums, left, right, right_has_sign):
    """This is what vpdpbusd and udot are documented to do."""
    byte = ir.IntType(8)
    extension = "sext" if right_has_sign else "zext"
    products = left.viewed_as(byte).to("zext", jit.INT32) * right.viewed_as(byte).to(extension, jit.INT32)
    return sums + dots.add_neighbours(dots.add_neighbours(products))


@pytest.mark.parametrize(("name", "bits", "instruction"), INSTRUCTIONS)
def test_each_processor_s_loop_gives_the_kernel(monkeypatch, compile_for_few_rows, name, bits, instruction):
    dot = dots.dots_of(PROCESSORS[name])[bits]
    if bits == 8:
        dot = dot._replace(add=lambda *operands: spelled_out(*operands, right_has_sign=instruction == "vpdpbusd"))
    monkeypatch.setattr(integer, "dots_of", lambda processor: {bits: dot})
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (150, 41)) * (rng.random((150, 41)) < 0.2) / 255
    kernel = ScaledKernel(Laplace(), 3.0)
    points = dispatch.hold(kernel, replace(Points.of(x, kernel, CPU), dtype=torch.float32), 64)
    assert points.integers.dot is dot
    found = dispatch.tile(kernel, points[64:133], points)
    np.testing.assert_allclose(found, reference.gram("laplace", x[64:133], x, 3.0), atol=3e-7, rtol=0)


@pytest.mark.skipif(16 not in dots.dots_of(jit.host()), reason="needs 16-bit products")
def test_rounded_rows_give_nearly_the_kernel_and_exactly_one_for_equal_rows(compile_for_few_rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(130, 70)) * rng.uniform(0.5, 2, (130, 1)) + 100
    x[90] = x[3]
    kernel = ScaledKernel(Laplace(), 12.0)
    points = dispatch.hold(kernel, replace(Points.of(x, kernel, CPU), dtype=torch.float32), 64, may_round=True)
    assert points.is_rounded
    found = dispatch.tile(kernel, points, points)
    np.testing.assert_allclose(found, reference.gram("laplace", x, x, 12.0), atol=2e-5, rtol=0)
    assert found[90, 3] == 1
    assert (found.diagonal() == 1).all()


@pytest.mark.parametrize("columns", [1, 11, 17])
def test_a_ragged_tile_in_fixed_point_multiplies_both_ways(columns):
    rng = np.random.default_rng(0)
    tile = allocate_fixed_triangle(456, 256, 456, lambda row, col: True)[256, 0]
    values = rng.uniform(-1, 1, (200, 256)) * np.geomspace(1e-3, 1, 200)[:, None] + rng.normal(size=(200, 1))
    values[5] = 0.25
    tile.store(torch.tensor(values, dtype=torch.float32))
    half_steps = np.ptp(values, axis=1, keepdims=True) / 2**17
    assert (np.abs(tile.values().numpy() - values) <= 1.02 * half_steps + 4e-7).all()

    matrix = np.zeros((456, 456))
    matrix[256:, :256] = tile.values()
    v = rng.normal(size=(456, columns))
    out = torch.zeros(456, columns, dtype=torch.float64)
    placed = PlacedTile(256, 0, tile)
    add_products(out, [placed, placed.transposed()], torch.tensor(v, dtype=torch.float32), 256)
    np.testing.assert_allclose(out, (matrix + matrix.T) @ v, atol=1e-4)


def rows_of(kind, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 40))
    y = np.sin(x[:, 0]) + rng.normal(0, 0.3, n)
    if kind == "twins":
        x[:20] = x[20:40] + rng.normal(0, 1e-4, (20, 40))
    if kind == "outliers":
        x[:3] *= 300
    if kind == "clusters":
        x = 0.05 * x + 5 * rng.normal(size=(12, 40))[rng.integers(0, 12, n)]
    return (x.round() if kind == "whole" else x), y


@pytest.mark.parametrize(
    ("kind", "kernel", "tol"),
    [
        ("plain", "laplace", 1e-3),
        ("plain", "laplace", 1e-7),
        ("whole", "gaussian", 1e-3),
        ("twins", "laplace", 1e-3),
        ("outliers", "laplace", 1e-3),
        ("clusters", "laplace", 1e-3),
    ],
)
def test_the_residual_is_that_of_the_whole_matrix(monkeypatch, compile_for_few_rows, kind, kernel, tol):
    quickest = planner._quickest

    def in_16_bits(*arguments, may_round=True):
        attempt = quickest(*arguments, may_round=False)
        rounds = may_round and planner._suits_rounding(attempt)
        return attempt.with_layout(rounded=True) if rounds else attempt

    monkeypatch.setattr(planner, "_quickest", in_16_bits)
    monkeypatch.setattr(planner, "SMALL_FLOPS", 0)
    monkeypatch.setattr(system, "_FEWEST_AUDITED_ROWS", 256)  # Every fit that is large enough for 16 bits has these.
    monkeypatch.setattr(planner, "_MOST_FIXED_POINT_RESIDUAL", np.inf)
    x, y = rows_of(kind, 2100)
    model = KernelRegressor(kernel, tol=tol, solver="cg", device="cpu")
    assert "passes in 16 bits" in model.plan(x, y).reason
    model.fit(x, y)
    misfit = reference.gram(kernel, x, x, model.bandwidth_) @ model.dual_coef_ + model.intercept_ - y
    residual = np.linalg.norm(misfit) / np.linalg.norm(y - y.mean())
    assert residual <= tol
    assert model.residual_ == pytest.approx(residual, rel=0.1)


def test_an_ill_conditioned_fit_keeps_32_bits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 20))
    noise = rng.normal(size=len(x))
    plans = [KernelRegressor("gaussian", bandwidth=6, ridge=ridge, solver="cg").plan(x, noise) for ridge in (0, 1)]
    assert ["16 bits" in plan.reason for plan in plans] == [False, True]


def test_the_same_memory_holds_twice_as_much_of_k():
    shape = Shape(60_000, 784, 11, ScaledKernel(Laplace()), interpolates=True, tol=1e-3)
    context = replace(Context.detect(CPU), memory=5 * 10**9)
    rounded, unrounded, *_ = planner.plan_fit(shape, context, None, None)
    assert rounded.work.layout.fixed_point
    assert (rounded.plan.storage, unrounded.plan.storage) == ("stored", "partly stored")


@pytest.mark.parametrize("noise", [0.1, 3])
def test_a_small_fit_foresees_what_rounding_leaves(monkeypatch, noise):
    monkeypatch.setattr(rounding, "_ROWS_PER_SAMPLE_ROW", 4)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1024, 20))
    y = x[:, :1] + noise * rng.normal(size=(1024, 1))
    gram = reference.gram("laplace", x, x, 6.0)
    coef = np.linalg.solve(gram, y)
    np.fill_diagonal(gram, gram.min(1))  # Of a large K, few tiles hold the diagonal.
    steps = np.ptp(gram, axis=1, keepdims=True) / 2**16
    errors = np.round(gram / steps) * steps - gram
    kernel = ScaledKernel(Laplace(), 6.0)
    foreseen = rounding.fixed_point_residual(
        kernel, Points.of(x, kernel, CPU), torch.tensor(y), torch.zeros(1024), 1024
    )
    assert foreseen == pytest.approx(np.linalg.norm(errors @ coef) / np.linalg.norm(y), rel=0.35)
