"""The other libraries, each at its best. They return α, or the referee ends them with it.

Those that ridgeless does not depend on are imported late, so that any of them may be missing.
"""

import sys
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from hardware import free_bytes
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import euclidean_distances
from truth import profile_

# The referee ends an iteration long before this.
MAX_PASSES = 20_000


def scikit_learn(x, y, case, referee):
    if case.kernel == "gaussian":
        return KernelRidge(alpha=case.ridge, kernel="rbf", gamma=0.5 / case.bandwidth**2).fit(x, y).dual_coef_
    # Its own "laplacian" is the L1 kernel.
    gram = euclidean_distances(x)
    np.exp(np.multiply(gram, -1 / case.bandwidth, out=gram), out=gram)
    return KernelRidge(alpha=case.ridge, kernel="precomputed").fit(gram, y).dual_coef_


def torch_cholesky(x, y, case, referee):
    # In column order the factor can overwrite K, and triangular solves, unlike cholesky_solve, do not copy it.
    factor = _gram(x, case).mT
    factor.diagonal().add_(case.ridge)
    torch.linalg.cholesky(factor, out=factor)
    half = torch.linalg.solve_triangular(factor, _tensor(y, case), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).cpu().numpy()


def himalaya_cg(x, y, case, referee):
    """Its conjugate gradients, which have no preconditioner. Their `tol` bounds the step, not the residual."""
    from himalaya.kernel_ridge import solve_kernel_ridge_conjugate_gradient

    backend, y = _himalaya_backend(case), _tensor(y, case)
    norm, sizes = backend.norm, y.norm(dim=0)

    # It has no callback, but takes the residual's norm once in each pass.
    def watched_norm(residual, **options):
        norms = norm(residual, **options)
        referee.after_pass(_callers_variables()["dual_weights"], float((norms / sizes).max()))
        return norms

    with patch.object(backend, "norm", watched_norm):
        coef = solve_kernel_ridge_conjugate_gradient(_gram(x, case), y, case.ridge, max_iter=MAX_PASSES, tol=None)
    return coef.cpu().numpy()


def himalaya_eigh(x, y, case, referee):
    """Its default solver."""
    from himalaya.kernel_ridge import solve_kernel_ridge_eigenvalues

    _himalaya_backend(case)
    return solve_kernel_ridge_eigenvalues(_gram(x, case), _tensor(y, case), case.ridge).cpu().numpy()


@torch.no_grad()
def gpytorch_cg(x, y, case, referee):
    """Its kernel, pivoted Cholesky preconditioner and conjugate gradients, with all targets in one solve."""
    import gpytorch
    from linear_operator import settings, to_linear_operator
    from linear_operator.utils import linear_cg

    kernel = gpytorch.kernels.MaternKernel(nu=0.5) if case.kernel == "laplace" else gpytorch.kernels.RBFKernel()
    kernel.to(case.device).lengthscale = case.bandwidth
    gram = to_linear_operator(kernel(_tensor(x, case)).to_dense())

    # The preconditioner divides by the noise, so it alone gets some where the problem has little. Of 1e-4 to 10,
    # 1 took about the fewest passes on images and on normal rows; GPyTorch's own floor, 1e-4, took the most.
    # Rank 100 is from GPyTorch's example for large exact models; the default is 15.
    with settings.max_preconditioner_size(100), settings.min_preconditioning_size(0):
        preconditioner = gram.add_jitter(max(case.ridge, 1.0))._solve_preconditioner()

    def watched_product(v):
        state = _callers_variables()
        if "result" in state:
            referee.after_pass(state["result"] * state["rhs_norm"], float(state["residual_norm"].max()))
        return gram @ v + case.ridge * v

    # Its own test is on the mean over the columns, and its default `eps` freezes small residuals.
    options = {"tolerance": 0, "eps": 1e-30, "max_iter": MAX_PASSES, "preconditioner": preconditioner}
    return linear_cg(watched_product, _tensor(y, case), **options).cpu().numpy()


def eigenpro2(x, y, case, referee):
    """As in its README, with the subsample, the rank, the batch and the step all left to it."""
    from eigenpro2 import KernelModel, kernels

    class Watched(KernelModel):
        # Called after each epoch for its training rows, and again for the validation rows, which are None.
        def evaluate(self, rows, *_):
            if rows is not None:
                referee.after_pass(self.weight)
            return {"mse": 0, "multiclass-acc": 0}

    def top_eigenpairs(matrix, count):
        values, vectors = torch.linalg.eigh(matrix)
        return values[-count:].flip(0), vectors[:, -count:].flip(1)

    torch.manual_seed(0)
    kernel = partial(kernels.laplacian if case.kernel == "laplace" else kernels.gaussian, bandwidth=case.bandwidth)
    x, y = _tensor(x, case), _tensor(y, case)
    model = Watched(kernel, x, y.shape[1], device=case.device)
    # Its lobpcg takes longer than all the epochs together.
    with patch.object(torch, "lobpcg", top_eigenpairs):
        model.fit(x, y, epochs=MAX_PASSES, mem_gb=free_bytes(case.device) / 2**30)
    return model.weight.cpu().numpy()


def _gram(x, case):
    points = _tensor(x, case) / case.bandwidth
    return profile_(torch.cdist(points, points).fill_diagonal_(0), case.kernel)


def _tensor(array, case):
    return torch.from_numpy(array).to(case.device)


def _himalaya_backend(case):
    from himalaya.backend import set_backend

    return set_backend("torch" if case.device == "cpu" else "torch_cuda")


def _callers_variables():
    """Of the peer's loop that called our hook: the only way to see an iterate without starting it again."""
    return sys._getframe(2).f_locals
