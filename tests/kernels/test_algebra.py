"""Sums, products, scales and columns, and the programs that are traced from profiles."""

import math

import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ridgeless import InputError, KernelRegressor, KernelRegressorCV
from ridgeless.engine.backends import low_dimensional
from ridgeless.engine.backends.points import Points
from ridgeless.kernels import NTK, Cauchy, Gaussian, Laplace, Matern32, RadialKernel, is_compilable
from ridgeless.kernels.scaled import ScaledKernel

X, Y, NEW = reference.problem(120, 3)


def leaf(kind, scale, columns):
    """Return a kernel, and its matrix as a function of two arrays."""
    seen = slice(None) if columns is None else columns
    scale = [0.5, 1, 3][: len(columns or "all")] if scale == "each" else scale
    divisor = 1 if scale is None else np.array(scale)
    name = kind.__name__.lower()
    return kind(scale=scale, columns=columns), lambda x, z: reference.gram(
        name, x[:, seen] / divisor, z[:, seen] / divisor
    )


def joined(left, right, operator):
    return operator(left[0], right[0]), lambda x, z: operator(left[1](x, z), right[1](x, z))


LEAVES = st.builds(
    leaf,
    st.sampled_from([Laplace, Gaussian, Matern32, Cauchy]),
    st.sampled_from([None, 2, "each"]),
    st.sampled_from([None, None, [1], [2, 0]]),
) | st.just((NTK(), lambda x, z: reference.gram("ntk", x, z)))
NUMBERS = st.sampled_from([0.5, 3]).map(lambda number: (number, lambda x, z: number))
OPERATORS = st.sampled_from([lambda a, b: a + b, lambda a, b: b * a])
KERNELS = st.recursive(LEAVES, lambda parts: st.builds(joined, parts, parts | NUMBERS, OPERATORS), max_leaves=4)


@given(pair=KERNELS, solver=st.sampled_from(["direct", "cg"]))
def test_any_expression_fits_as_its_dense_matrix_does(pair, solver):
    kernel, gram = pair
    np.testing.assert_allclose(kernel(torch.tensor(NEW), torch.tensor(X)), gram(NEW, X), rtol=1e-7, atol=1e-9)
    model = KernelRegressor(kernel, bandwidth=2, ridge=1, solver=solver, tol=1e-8).fit(X, Y)
    coef, intercept = reference.solve(gram(X / 2, X / 2) + np.eye(120), Y, True)
    expected = gram(NEW / 2, X / 2) @ coef + intercept
    np.testing.assert_allclose(model.predict(NEW), expected, atol=1e-5)
    np.testing.assert_allclose(model.to_module()(torch.tensor(NEW))[:, 0], expected, atol=1e-5)


def test_a_kernel_with_its_own_scale_gets_a_bandwidth_of_one():
    assert KernelRegressor(Laplace(scale=3) + Gaussian()).fit(X, Y).bandwidth_ == 1
    only = KernelRegressor(Laplace(columns=[1])).fit(X * [1e6, 1, 1], Y)
    assert only.bandwidth_ == pytest.approx(KernelRegressor().fit(X[:, [1]], Y).bandwidth_)


def test_a_sum_is_tuned_and_takes_wide_sparse_rows():
    kernel, wide = Laplace() + 2 * Gaussian(scale=3), sparse.hstack([X, sparse.csr_array((120, 500))])
    dense, scattered = (KernelRegressorCV(kernel, learn_features="diagonal").fit(x, Y) for x in (X, wide))
    np.testing.assert_allclose(scattered.predict(wide), dense.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: -1 * Laplace(), "from 0 up"),
        (lambda: Laplace() + math.nan, "from 0 up"),
        (lambda: Laplace(scale=0), "scale must be"),
        (lambda: Laplace(scale="wide"), "scale must be"),
        (lambda: Laplace(columns=[]), "columns must be"),
        (lambda: Laplace(columns=["age", 0]), "columns must be"),
        (lambda: KernelRegressor(Laplace(columns=[3])).fit(X, Y), "column that X lacks"),
        (lambda: KernelRegressor(Laplace(scale=[1, 2]) + 1).fit(X, Y), "sees 3 column"),
        (lambda: KernelRegressorCV(Laplace(columns=[0]), learn_features=True).fit(X, Y), "one scale"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def radial(profile):
    return type("Own", (RadialKernel,), {"profile": staticmethod(profile)})()


def through_an_alias(s):
    same = s.add_(1)
    s.mul_(2)
    return 1 / same


@pytest.mark.parametrize(
    "profile",
    [
        lambda s: torch.exp(-(s**0.75)),
        lambda s: (1 + s).rsqrt() / (1 + torch.log(1 + s)),
        lambda s: 2 ** (-s) * (1 - s).abs().clamp(max=0.5),
        lambda s: torch.where(s >= 1, 1 / s, 1 - s.square() * 0),
        lambda s: torch.relu(1 - s.sqrt() / 3) ** 4,
        through_an_alias,
    ],
)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_a_traced_profile_compiles_to_the_same_values(profile, dtype, error):
    kernel, x = ScaledKernel(radial(profile)), torch.tensor(X)
    points = Points(x.to(dtype), None, dtype, x.device)
    found = low_dimensional.product(kernel, points, points, torch.tensor(NEW[:1, :1]).expand(120, 1).to(dtype), 32)
    expected = profile(torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist") ** 2).sum(1) * NEW[0, 0]
    np.testing.assert_allclose(found[:, 0], expected, rtol=error)


@pytest.mark.parametrize(
    "profile",
    [
        lambda s: torch.erfc(s.sqrt()),
        lambda s: torch.from_numpy(np.exp(-(s.numpy() ** 0.5))),
        lambda s: torch.exp(-s.sqrt()) if s.max() >= 0 else s,
    ],
)
def test_a_profile_that_cannot_be_traced_runs_through_torch(profile):
    x, y, _ = reference.problem(1100, 2)
    assert not is_compilable(radial(profile))
    model = KernelRegressor(radial(profile), bandwidth=1, ridge=1).fit(x, y)
    matrix = profile(torch.cdist(torch.tensor(x[:9]), torch.tensor(x)) ** 2).numpy()
    np.testing.assert_allclose(model.predict(x[:9]), matrix @ model.dual_coef_ + model.intercept_, atol=1e-6)


def test_columns_that_no_part_sees_do_not_set_the_bandwidth():
    kernel = Laplace(columns=[0]) + 2 * Laplace(columns=[1])
    assert KernelRegressor(kernel).fit(X * [1, 1, 1e4], Y).bandwidth_ == pytest.approx(
        KernelRegressor().fit(X[:, :2], Y).bandwidth_
    )


def test_a_scale_far_below_the_distances_warns():
    with pytest.warns(UserWarning, match="nearly the identity"):
        KernelRegressor(Laplace(scale=1e-3)).fit(X, Y)
