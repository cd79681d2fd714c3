from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st

from ridgeless.engine.backends.points import Points
from ridgeless.engine.context import Context
from ridgeless.engine.operators.base import Operator
from ridgeless.engine.operators.costs import Layout
from ridgeless.engine.operators.symmetric import SymmetricOperator
from ridgeless.engine.preconditioners.landmarks import LandmarkBlocks
from ridgeless.engine.processes import ALONE, ProcessGroup
from ridgeless.kernels import Laplace
from ridgeless.kernels.names import KERNELS
from ridgeless.kernels.scaled import ScaledKernel

CPU = torch.device("cpu")
BORDERS = [0, 16, 32, 48, 64, 70]
SLICES = st.lists(st.sampled_from(BORDERS), min_size=2, max_size=2, unique=True).map(lambda b: slice(*sorted(b)))


def symmetric(formula, x, bandwidth, ridges, group=ALONE, **layout):
    kernel, context = ScaledKernel(formula, bandwidth), replace(Context.detect(CPU), group=group)
    operator = SymmetricOperator(kernel, Points.of(x, kernel, CPU), Layout(torch.float64, 16, **layout), context)
    return operator.plus_ridge(torch.tensor(ridges))


@pytest.mark.parametrize("name", reference.NAMES)
def test_a_rectangular_operator_is_the_dense_matrix(name):
    z, v, x = reference.problem(70, 6, targets=3)
    kernel, dense = ScaledKernel(KERNELS[name], 2.0), reference.gram(name, x, z, 2.0)
    centres = Points.of(z, kernel, CPU)
    operator = Operator(kernel, centres.with_rows(x), centres, 16)
    np.testing.assert_allclose(operator.dense(), dense, atol=1e-7)
    np.testing.assert_allclose(operator.matmul(torch.tensor(v)), dense @ v, atol=1e-7)
    np.testing.assert_allclose(operator.block(slice(3, 41), slice(9, 12)), dense[3:41, 9:12], atol=1e-7)
    np.testing.assert_allclose(operator.diagonal(), reference.gram(name, x, x, 2.0).diagonal(), atol=1e-7)


@given(name=st.sampled_from(reference.NAMES), stored=st.sampled_from(BORDERS), rows=SLICES, cols=SLICES)
def test_any_storage_gives_the_dense_product(name, stored, rows, cols):
    x, v, _ = reference.problem(70, 6, targets=3)
    ridges, v = np.linspace(0, 1, 70), torch.tensor(v)
    dense = torch.tensor(reference.gram(name, x, x, 2.0) + np.diag(ridges))
    matrix = symmetric(KERNELS[name], x, 2.0, ridges, stored=stored)

    np.testing.assert_allclose(matrix.matmul(v), dense @ v, atol=1e-7)
    np.testing.assert_allclose(matrix.matmul(v[cols], rows, cols), dense[rows, cols] @ v[cols], atol=1e-7)
    index = torch.tensor([69, 3, 40])
    np.testing.assert_allclose(matrix.sampled_matmul(v, index), dense[index] @ v, atol=1e-7)
    for block in (slice(64, 70), slice(16, 32)):
        np.testing.assert_allclose(matrix.block(slice(64, 70), block), dense[64:, block], atol=1e-7)
    for i, j in [(rows, cols), (slice(16, 21), slice(0, 40)), (slice(None, 30), slice(7, 99))]:
        np.testing.assert_allclose(matrix.block(i, j), dense[i, j], atol=1e-7)
    np.testing.assert_allclose(matrix.dense(), dense, atol=1e-7)
    np.testing.assert_allclose(matrix.diagonal(), dense.diagonal(), atol=1e-7)


@dataclass(frozen=True)
class Counting(Laplace):
    shapes: list = field(default_factory=list)

    def tile(self, x, z):
        self.shapes.append((len(x), len(z)))
        return super().tile(x, z)


def test_a_pass_computes_only_the_unstored_triangle_one_tile_at_a_time():
    x, v, _ = reference.problem(64, 3, targets=1)
    for stored, tiles in [(0, 10), (32, 3), (64, 0)]:
        kernel = Counting()
        matrix = symmetric(kernel, x, 1.0, np.zeros(64), stored=stored)
        kernel.shapes.clear()
        matrix.matmul(torch.tensor(v))
        assert kernel.shapes == [(16, 16)] * tiles


@pytest.mark.parametrize(("stored", "keep_strip", "tiles"), [(16, True, 6), (16, False, 12), (64, True, 0)])
def test_a_sweep_computes_each_unstored_tile_once_if_it_keeps_a_strip(stored, keep_strip, tiles):
    x, r, _ = reference.problem(64, 3, targets=2)
    kernel, ridges = Counting(), np.linspace(0, 1, 64)
    matrix = symmetric(kernel, x, 1.0, ridges, stored=stored, keep_strip=keep_strip)
    blocks = LandmarkBlocks(matrix, 16)
    kernel.shapes.clear()
    z, image = blocks.sweep(torch.tensor(r))
    assert kernel.shapes == [(16, 16)] * tiles
    np.testing.assert_allclose(image, (reference.gram("laplace", x, x, 1.0) + np.diag(ridges)) @ z.numpy(), atol=1e-7)


class Unconnected(ProcessGroup):
    def _communicate(self, *_):
        pass


@given(stored=st.sampled_from(BORDERS), rows=SLICES, cols=SLICES, size=st.integers(2, 6))
def test_the_shares_of_a_group_add_up_and_each_tile_is_stored_once(stored, rows, cols, size):
    x, v, _ = reference.problem(70, 6, targets=3)
    ridges, v = np.linspace(0, 1, 70), torch.tensor(v)
    dense = torch.tensor(reference.gram("laplace", x, x, 2.0) + np.diag(ridges))
    members = [symmetric(Laplace(), x, 2.0, ridges, Unconnected(rank, size), stored=stored) for rank in range(size)]
    total = sum(member.own_matmul(v[cols], rows, cols) for member in members)
    np.testing.assert_allclose(total, dense[rows, cols] @ v[cols], atol=1e-7)
    holders = [member for member in members if member.stored_tile(rows, cols) is not None]
    assert len(holders) == (min(rows.start, cols.start) < stored)
