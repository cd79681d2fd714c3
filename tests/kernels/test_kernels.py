import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from ridgeless.kernels import NTK, Kernel
from ridgeless.kernels.distance import squared_distances
from ridgeless.kernels.names import KERNELS


@pytest.mark.parametrize("name", reference.NAMES)
@pytest.mark.parametrize("d", [1, 3, 40])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-5)])
def test_tile_and_diagonal_match_the_formula(name, d, dtype, tolerance):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((130, d)) / d**0.5).to(dtype)
    expected = reference.gram(name, x, x)
    close = {"atol": tolerance, "rtol": tolerance}
    np.testing.assert_allclose(KERNELS[name].tile(x, x[:90]), expected[:, :90], **close)
    np.testing.assert_allclose(KERNELS[name].diagonal(x), expected.diagonal(), **close)
    np.testing.assert_allclose(Kernel.diagonal(KERNELS[name], x), expected.diagonal(), **close)


@pytest.mark.parametrize("depth", [2, 5])
def test_deep_ntk(depth):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((30, 7)))
    expected = reference.ntk(x.numpy(), x.numpy(), depth)
    np.testing.assert_allclose(NTK(depth).tile(x, x), expected, rtol=1e-8)
    np.testing.assert_allclose(NTK(depth).diagonal(x), expected.diagonal(), rtol=1e-8)


def test_ntk_is_the_gradient_product_of_a_wide_network():
    rng = np.random.default_rng(0)
    x, width = rng.standard_normal((5, 3)), 400_000
    with_bias = np.c_[x, np.ones(5)]
    hidden, outer = with_bias @ rng.standard_normal((4, width)), rng.standard_normal(width)
    # f = √(2/width)·outer·relu(hidden) + bias
    by_outer, by_inner = np.maximum(hidden, 0), (hidden > 0) * outer
    empirical = 2 / width * (by_outer @ by_outer.T + by_inner @ by_inner.T * (with_bias @ with_bias.T)) + 1
    np.testing.assert_allclose(NTK().tile(torch.tensor(x), torch.tensor(x)), empirical, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("depth", [0, 1.5, "2"])
def test_bad_depth(depth):
    with pytest.raises(ValueError, match="depth"):
        NTK(depth)


@given(
    d=st.integers(1, 60),
    clusters=st.sampled_from([1, 2, 100]),
    spread=st.sampled_from([1e-5, 1e-3, 0.1, 1]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_near_pairs_keep_their_digits(d, clusters, spread, dtype):
    rng = np.random.default_rng(d)
    x = rng.standard_normal((clusters, d))[rng.integers(clusters, size=150)]
    x = torch.from_numpy(x + spread * rng.standard_normal(x.shape)).to(dtype)
    expected = cdist(x.double(), x.double(), "sqeuclidean")
    np.testing.assert_allclose(squared_distances(x, x), expected, rtol=1e-4 if dtype == torch.float32 else 1e-10)
