import math

import numpy as np
import pytest
import reference
from sklearn.neighbors import KNeighborsClassifier

from ridgeless import datasets
from ridgeless.lab import theory


def test_margins():
    assert theory.margins(np.array([2.0, -0.5, 1]), np.array([1, 0, 0])).tolist() == [2, 0.5, -1]
    assert theory.margins(np.array([[1, 0.25, 0], [0, 1, 0.5]]), np.array([0, 2])).tolist() == [0.75, -0.5]


def test_overfitting_margin():
    margins = np.array([0.4, 0.1, 0.3, 0.2])
    assert [theory.overfitting_margin(margins, share) for share in (0.25, 0.5, 1)] == [0.4, 0.3, 0.1]
    assert theory.overfitting_margin(margins - 0.1) == 0


def test_the_rademacher_bound_is_tight_for_the_identity_and_holds_for_any_kernel():
    x, _, _ = reference.problem(100, 3)
    signs = np.random.default_rng(0).choice([-1, 1], (500, 100))

    def twice_the_complexity(gram, radius=3):  # sup over the ball of σ·f/n is radius·√(σᵀKσ)/n
        return 2 * radius * np.sqrt((signs @ gram * signs).sum(1)).mean() / 100

    assert twice_the_complexity(np.eye(100)) == pytest.approx(theory.rademacher_bound(3, 100))
    assert 0.8 < twice_the_complexity(reference.gram("laplace", x, x)) / theory.rademacher_bound(3, 100) <= 1
    assert theory.rademacher_bound(3, 100, margin=0.5) == pytest.approx(1.2)


def test_shapes():
    assert theory.norm_bound(4, 100, a=3, b=0.5, c1=1, c2=2) == pytest.approx(13.8)
    assert theory.fat_shattering_bound(math.e**2 / 2, 16, d=4) == pytest.approx(1)
    assert theory.fat_shattering_bound([0.1, 1e9], 16, d=1000).tolist() == [0, math.inf]


def test_growth_is_recovered():
    n = np.array([8, 27, 64, 125])
    np.testing.assert_allclose(theory.norm_growth(n, 3, 2, 0.5), 2 * np.exp([1, 1.5, 2, 2.5]))
    assert theory.fit_norm_growth(n, 2 * np.exp([1, 1.5, 2, 2.5]), 3) == pytest.approx((2, 0.5))


@pytest.mark.parametrize("classes", [2, 10])
def test_one_neighbour_attains_the_cover_hart_bound_under_uniform_noise(classes):
    x = np.random.default_rng(0).random((40_000, 1))
    y = datasets.with_label_noise((x[:, 0] * classes).astype(int), 0.3)
    error = 1 - KNeighborsClassifier(1).fit(x[:20_000], y[:20_000]).score(x[20_000:], y[20_000:])
    assert error == pytest.approx(theory.cover_hart_bound(datasets.noisy_risk(0, 0.3, classes), classes), abs=0.01)
