"""Dense float64 answers that share no code with the package."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern

NAMES = ["laplace", "gaussian", "matern32", "matern52", "cauchy", "ntk"]


def gram(kernel, x, z, bandwidth=1.0):
    x, z = np.asarray(x, float), np.asarray(z, float)
    if kernel == "ntk":
        return ntk(x / bandwidth, z / bandwidth)
    if kernel == "cauchy":
        return 1 / (1 + cdist(x, z, "sqeuclidean") / bandwidth**2)
    if kernel == "laplace":
        return np.exp(-cdist(x, z) / bandwidth)
    smoothness = {"matern32": 1.5, "matern52": 2.5}
    return (RBF(bandwidth) if kernel == "gaussian" else Matern(bandwidth, nu=smoothness[kernel]))(x, z)


def ntk(x, z, depth=1):
    """The textbook recursion. Its arccos needs extended precision to be good to 1e-9."""
    x, z = x.astype(np.longdouble), z.astype(np.longdouble)
    a, b = (x * x).sum(1)[:, None] + 1, (z * z).sum(1) + 1
    tangent = covariance = x @ z.T + 1
    for _ in range(depth):
        angle = np.arccos(np.clip(covariance / np.sqrt(a * b), -1, 1))
        covariance = np.sqrt(a * b) * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi + 1
        tangent = tangent * (np.pi - angle) / np.pi + covariance
        a, b = a + 1, b + 1
    return tangent.astype(float)


def solve(matrix, y, intercept):
    """α and b, from the bordered system where there is an intercept."""
    if not intercept:
        return np.linalg.solve(matrix, y), np.zeros(y.shape[1:])
    ones = np.ones((len(y), 1))
    bordered = np.block([[matrix, ones], [ones.T, 0]])
    solution = np.linalg.solve(bordered, np.concatenate([y, np.zeros_like(y[:1])]))
    return solution[:-1], solution[-1]


def residual(model, y, kernel=None):
    """The definition of `residual_`, for a fit without weights or repeats."""
    matrix = gram(kernel or model.kernel, model.X_fit_, model.X_fit_, model.bandwidth_)
    misfit = matrix @ model.dual_coef_ + model.ridge * model.dual_coef_ + model.intercept_ - y
    divisor = y - y.mean(0) if model.fit_intercept else y
    return np.max(np.linalg.norm(misfit, axis=0) / np.linalg.norm(divisor, axis=0))


def problem(n, d, targets=None, seed=0):
    """Standard normal rows, a noisy nonlinear target, and rows to predict at."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, d))
    shape = () if targets is None else (targets,)
    y = np.sin(x @ rng.standard_normal((d, *shape)) / d**0.5) + 0.1 * rng.standard_normal((n, *shape))
    return x, y, rng.standard_normal((50, d))
