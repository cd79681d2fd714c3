from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ridgeless.engine.linalg import tile_products
from ridgeless.engine.linalg.cholesky import Cholesky, NotPositiveDefiniteError
from ridgeless.engine.linalg.tiles import allocate_triangle, triangle_entries
from ridgeless.kernels.matmul import matmul


@given(
    shape=st.tuples(*[st.sampled_from([1, 10, 16, 333])] * 3),
    layouts=st.tuples(*[st.sampled_from(["rows", "columns", "strided"])] * 2),
)
def test_matmul_in_every_layout(shape, layouts):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(size, dtype=np.float32) for size in (shape[:2], shape[1:])]
    arrange = {"rows": np.copy, "columns": np.asfortranarray, "strided": lambda a: a.repeat(2, 1)[:, ::2]}
    a, b = (torch.from_numpy(arrange[layout](array)) for array, layout in zip(arrays, layouts, strict=True))
    np.testing.assert_allclose(matmul(a, b), arrays[0].astype(float) @ arrays[1], atol=2e-4)


def tiled(dense, tile):
    return SimpleNamespace(
        tile=tile, dtype=dense.dtype, device=dense.device, block=lambda rows, cols: dense[rows, cols].clone()
    )


@given(n=st.integers(1, 90), tile=st.sampled_from([7, 16, 100]))
def test_cholesky_recovers_a_planted_solution(n, tile):
    rng = np.random.default_rng(n)
    root, planted = rng.standard_normal((n, n)), rng.standard_normal((n, 3))
    dense = root @ root.T + np.eye(n)
    solved = Cholesky(tiled(torch.tensor(dense), tile), n).solve(torch.tensor(dense @ planted))
    np.testing.assert_allclose(solved, planted, atol=1e-9)


def test_cholesky_refuses_a_singular_matrix():
    with pytest.raises(NotPositiveDefiniteError):
        Cholesky(tiled(torch.ones(9, 9), 4), 9)


@pytest.mark.parametrize(("n", "columns"), [(5000, 0), (5000, 2048), (5000, 5000), (70_001, 70_001)])
def test_tiles_fill_their_allocation_without_overlap_past_2_to_the_31(n, columns):
    end = 0
    for tile in allocate_triangle(n, 1024, columns, torch.float32, torch.device("meta")).values():
        assert tile.storage_offset() == end
        end += tile.numel()
    assert end == triangle_entries(n, 1024, columns)
    assert (end > 2**31) == (n > 5000)


def test_a_tile_with_other_strides_is_multiplied_correctly():
    rng = np.random.default_rng(0)
    tile, v = (torch.from_numpy(rng.standard_normal(s, dtype=np.float32)) for s in [(256, 512), (256, 2)])
    out = torch.zeros(256, 2, dtype=torch.float64)
    tile_products.add_products(out, [tile_products.PlacedTile(0, 0, tile[:, ::2])], v, 256)
    np.testing.assert_allclose(out, tile[:, ::2].double() @ v.double(), atol=1e-4)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("columns", [1, 8, 10, 13, 16])
def test_the_compiled_loop_matches_a_dense_product_on_any_number_of_threads(monkeypatch, columns, lanes):
    monkeypatch.setattr(tile_products, "_LANES", lanes)
    for name in ("_product", "_transposed_product"):  # Each gets a new cache, for these lanes.
        monkeypatch.setattr(tile_products, name, cache(getattr(tile_products, name).__wrapped__))
    monkeypatch.setattr(tile_products, "_SMALLEST_COMPILED_TILE", 32)
    fallbacks = []
    monkeypatch.setattr(tile_products, "matmul", lambda a, b: fallbacks.append(a.shape) or a @ b)
    rng = np.random.default_rng(0)
    dense, v = (torch.from_numpy(rng.standard_normal(s, dtype=np.float32)) for s in [(101, 101), (101, columns)])
    terms = []
    for row, col in product(range(0, 101, 32), repeat=2):
        tile = dense[row : row + 32, col : col + 32]
        terms.append(tile_products.PlacedTile(row, col, tile.contiguous() if row > col else tile.T.contiguous().T))

    results = torch.ones(2, 101, columns, dtype=torch.float64)
    for out, threads in zip(results, (1, 3), strict=True):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        tile_products.add_products(out, terms, v, 32)
    np.testing.assert_allclose(results[0], 1 + dense.double() @ v.double(), atol=1e-4)
    np.testing.assert_array_equal(*results)
    assert all(5 in shape for shape in fallbacks)  # only the ragged edge
