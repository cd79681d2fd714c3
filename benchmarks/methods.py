"""Each method solves (K + ridge·I) α = Y, from host arrays to host arrays."""

from collections.abc import Callable
from typing import NamedTuple

import peers

from ridgeless import KernelRegressor


def estimator(case, **options):
    return KernelRegressor(
        case.kernel,
        bandwidth=case.bandwidth,
        ridge=case.ridge,
        fit_intercept=False,
        tol=case.tol,
        max_time=case.max_seconds,
        memory=case.memory,
        device=case.device,
        **options,
    )


def ridgeless(x, y, case, referee):
    """It stops by its own checks, and pays for them."""
    model = estimator(case).fit(x, y)
    referee.passes = model.n_iter_
    return model.dual_coef_


class Method(NamedTuple):
    module: str
    solve: Callable
    matrices: int = 0  # dense n × n float32 matrices that it holds at once
    direct: bool = False  # has no answer until it ends
    on_gpu: bool = True
    takes_ridge: bool = True


METHODS = {
    "ridgeless": Method("ridgeless", ridgeless),
    "scikit-learn": Method("sklearn", peers.scikit_learn, matrices=4, direct=True, on_gpu=False),
    "torch-cholesky": Method("torch", peers.torch_cholesky, matrices=1, direct=True),
    "himalaya-cg": Method("himalaya", peers.himalaya_cg, matrices=2),
    "himalaya-eigh": Method("himalaya", peers.himalaya_eigh, matrices=4, direct=True),
    "gpytorch": Method("gpytorch", peers.gpytorch_cg, matrices=2),
    "eigenpro2": Method("eigenpro2", peers.eigenpro2, takes_ridge=False),
}
