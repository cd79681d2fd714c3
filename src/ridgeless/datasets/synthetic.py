import numpy as np
from scipy.special import ndtr

from ridgeless.files.dataset import Dataset

_TRAIN_ROWS = 50_000
_TEST_ROWS = 10_000


def two_gaussians(name: str, separation: float) -> Dataset:
    """Draw y = ±1 and x in ℝ⁵⁰: x₁ is N(0, 1) for +1 and N(separation, 1) for −1, and the rest are U(−1, 1)."""
    rng = np.random.default_rng(0)
    n = _TRAIN_ROWS
    y = rng.choice([-1, 1], n + _TEST_ROWS)
    x = rng.uniform(-1, 1, (len(y), 50))
    x[:, 0] = rng.normal(separation * (y < 0))
    bayes_risk = float(ndtr(-separation / 2))
    return Dataset(name, x[:n], y[:n], x[n:], y[n:], bayes_risk=bayes_risk)
