"""Each method solves K α = Y from host arrays to host arrays, and returns α and its passes over K."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import euclidean_distances

from ridgeless import KernelRegressor


def ridgeless(x, y, kernel, bandwidth, tol, device):
    model = KernelRegressor(kernel, bandwidth=bandwidth, fit_intercept=False, tol=tol, device=device).fit(x, y)
    return model.dual_coef_, model.n_iter_


def scikit_learn(x, y, kernel, bandwidth, tol, device):
    if kernel == "gaussian":
        return KernelRidge(alpha=0, kernel="rbf", gamma=0.5 / bandwidth**2).fit(x, y).dual_coef_, None
    # Its own "laplacian" is the L1 kernel.
    gram = euclidean_distances(x)
    np.exp(np.multiply(gram, -1 / bandwidth, out=gram), out=gram)
    return KernelRidge(alpha=0, kernel="precomputed").fit(gram, y).dual_coef_, None


def torch_cholesky(x, y, kernel, bandwidth, tol, device):
    points = torch.from_numpy(x).to(device) / bandwidth
    gram = profile_(torch.cdist(points, points).fill_diagonal_(0), kernel)
    return torch.cholesky_solve(torch.from_numpy(y).to(device), torch.linalg.cholesky(gram)).cpu().numpy(), None


def profile_(distance, kernel):
    return distance.neg_().exp_() if kernel == "laplace" else distance.square_().div_(-2).exp_()


class Method(NamedTuple):
    module: str
    solve: Callable
    matrices: int = 0  # dense n × n float32 matrices that it holds at once
    on_gpu: bool = True


METHODS = {
    "ridgeless": Method("ridgeless", ridgeless),
    "scikit-learn": Method("sklearn", scikit_learn, matrices=3, on_gpu=False),
    "torch-cholesky": Method("torch", torch_cholesky, matrices=2),
}
